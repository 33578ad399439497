"""Who can read a folder's store, what outlasts a power cut, and what a killed sender leaves."""

import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mulligan.activities.store import folder
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import Store, make_store
from mulligan.activities.store.transfer import send
from support.files import make_files

TEAM, ALICE, BOB = 4000, 4001, 4002
as_root = pytest.mark.skipif(bool(os.geteuid()), reason="It changes user.")


def modes_in(top):
    return {stat.filemode(path.stat().st_mode) for path in top.rglob("*")}


@pytest.fixture(params=[0, 0o077])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0o700, {"drwx------", "-rw-------"}),
        (0o755, {"drwxr-x---", "-rw-r-----"}),
        (0o2770, {"drwxrws---", "-rw-rw----"}),
        (0o1777, {"drwxrwx---", "-rw-rw----"}),
    ],
)
def test_what_goes_in_is_as_open_to_the_group_as_the_folder_and_never_to_the_world(
    store, umask, mode, expected
):
    Path(store.location).chmod(mode)
    store.write("files/ab/c", b"secret")
    assert modes_in(Path(store.location)) == expected


@pytest.mark.parametrize(("parent", "expected"), [(0o755, 0o700), (0o1777, 0o700), (0o2775, 0o2770)])
def test_a_new_store_is_private_unless_it_is_in_a_teams_folder(tmp_path, umask, parent, expected):
    tmp_path.chmod(parent)
    make_store(str(tmp_path / "new"))
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == expected


def test_what_an_earlier_release_left_open_is_closed_and_still_read(store):
    pool = make_files(Path(store.location, "namespace", "pool"), {"files/old": "kept"})
    pool.chmod(0o755)
    store.write("files/new", b"")
    assert not pool.stat().st_mode & stat.S_IRWXO and store.read_small("files/old") == b"kept"


@as_root
@pytest.mark.parametrize(("mode", "users"), [(0o770, [0, ALICE, BOB, ALICE]), (0o700, [0, ALICE, 0, ALICE])])
def test_root_the_owner_and_the_group_use_each_others_files(tmp_path, monkeypatch, umask, mode, users):
    monkeypatch.chdir(tmp_path)
    os.chown(tmp_path, ALICE, TEAM)
    tmp_path.chmod(mode)
    store, groups = Store(".", "n", "p"), os.getgroups()
    for turn, user in enumerate(users):
        os.setgroups([TEAM])
        os.setegid(user)
        os.seteuid(user)
        try:
            store.write(f"jobs/{turn}/log", b"said")
            if turn:
                assert store.read_small(f"jobs/{turn - 1}/log") == b"said"
                store.remove([f"jobs/{turn - 1}/log"])
        finally:
            os.seteuid(0)
            os.setegid(0)
            os.setgroups(groups)


async def test_all_that_a_list_needs_is_synced_and_many_files_with_one_call(store, project, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(folder, "_sync_file_system", synced.append)
    await send(store, project, list_inputs(make_files(project, {"a": "1", "b/c": "2"}), ["."]).listed)
    top = Path(store.location)
    assert set(synced) == {path.stat().st_ino for path in (top, *top.rglob("*"))}
    synced.clear()
    make_files(project, {str(each): str(each) for each in range(200)})
    await send(store, project, list_inputs(project, ["."]).listed)
    assert synced == [top / "namespace" / "pool"]


def test_drafts_are_never_listed_and_go_once_they_are_old(store):
    old = ["files/ab/.mulligan-1.part", "files/ab/abcd#1", "files/ab/abcd"]
    pool = make_files(Path(store.location, "namespace", "pool"), dict.fromkeys([*old, "lists/a#1"], ""))
    for name in old:
        os.utime(pool / name, (0, 0))
    assert [each.key for each in store.listing("")] == ["files/ab/abcd"]
    store.remove_unfinished()
    assert {path.name for path in pool.rglob("*") if path.is_file()} == {"abcd", "a#1"}


def test_writers_that_make_the_same_folders_at_once_all_succeed(tmp_path):
    keys, together = [f"files/{each % 2}/{each}" for each in range(4)], threading.Barrier(4)

    def write(store, key):
        together.wait()
        store.write(key, b"x")

    with ThreadPoolExecutor(4) as threads:
        for pool in map(str, range(300)):
            list(threads.map(write, [Store(str(tmp_path), "n", pool)] * 4, keys))
    assert sum(each.is_file() for each in tmp_path.rglob("*")) == 1200
