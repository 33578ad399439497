"""Files go to a folder's store and come back, and nothing leads outside."""

import os
import time

import pytest
from pydantic import ValidationError

from mulligan.activities.store.expiry import Needed, expire
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import (
    CHUNK_BYTES,
    KEPT,
    StoreAwayError,
    StoredFileError,
    attempt_key,
    file_key,
)
from mulligan.activities.store.transfer import receive, send
from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.stored_files import Kept
from mulligan.engine.errors import InputError
from mulligan.engine.model import moment
from support.files import contents_of, make_files, times_of


def listing(root, named):
    return list_inputs(root, named).listed


async def test_contents_modes_times_links_and_empty_folders_come_back_and_only_what_changed_is_sent_again(
    store, project, tmp_path
):
    make_files(
        project, {"run.sh": "echo", "déjà vu/🙂 %2F#?.txt": "", "data/big": "x" * (2 * CHUNK_BYTES + 1)}
    )
    (project / "run.sh").chmod(0o750)
    (project / "empty").mkdir(0o700)
    (project / os.fsdecode(b"latin-\xe9")).touch()
    (project / "data" / "script").symlink_to("../run.sh")
    for seconds, path in enumerate(sorted(project.rglob("*"))):
        os.utime(path, ns=(0, seconds * 10**9 + 1), follow_symlinks=False)
    digest = await send(store, project, listing(project, ["."]))
    for _ in range(2):
        await receive(store, digest, tmp_path / "back")
        assert contents_of(tmp_path / "back") == contents_of(project)
        assert times_of(tmp_path / "back") == times_of(project)

    before = list(store.listing(""))
    assert await send(store, project, listing(project, ["./"])) == digest
    assert sorted(store.listing("")) == sorted(before)
    (project / "run.sh").write_text("echo again")
    sent = []
    await send(store, project, listing(project, ["."]), on_progress=lambda *done: sent.append(done))
    assert sent == [(10, 10)]


@pytest.mark.parametrize(
    "entries",
    [
        [{"path": "../a"}],
        [{"path": "/a"}],
        [{"path": "a", "target": "/etc"}],
        [{"path": "a", "target": ".."}],
        [{"path": "a", "target": "."}, {"path": "a/b", "target": ".."}],
        [{"path": "a", "target": "."}, {"path": "b", "target": "a/.."}],
        [{"path": "a"}, {"path": "a", "target": "."}],
        [{"path": "a", "mode": 0o4755}],
    ],
)
def test_a_list_that_could_lead_outside_is_not_valid(entries):
    with pytest.raises(ValidationError):
        FileList.model_validate({"entries": entries})


@pytest.mark.parametrize("size", [1, CHUNK_BYTES + 1])
async def test_a_file_that_changes_meanwhile_is_not_stored_and_a_damaged_one_is_sent_again(
    store, project, tmp_path, size
):
    listed = listing(make_files(project, {"a": "x" * size}), ["a"])
    make_files(project, {"a": "y" * size})
    with pytest.raises(InputError, match="a changed while it was being sent"):
        await send(store, project, listed)
    key = file_key(listed.files[0].digest)
    assert not store.find(key)
    digest = await send(store, make_files(project, {"a": "x" * size}), listed)
    store.write(key, b"z" * size)
    with pytest.raises(StoredFileError, match="does not match its digest"):
        await receive(store, digest, tmp_path / "back")
    assert contents_of(tmp_path / "back") == {}
    await receive(store, await send(store, project, listed), tmp_path / "back")
    assert contents_of(tmp_path / "back") == contents_of(project)


async def test_a_missing_mount_is_a_store_that_is_away_and_is_never_made_again(store, project, tmp_path):
    store.check()
    (tmp_path / "store").rmdir()
    with pytest.raises(StoreAwayError, match="no such folder"):
        await send(store, project, listing(make_files(project, {"a": ""}), ["a"]))
    assert not (tmp_path / "store").exists()


async def test_expiry_removes_only_what_is_old_and_that_no_open_job_needs(store, project, tmp_path):
    async def sent(*names):
        return await send(store, make_files(project, {name: name for name in names}), listing(project, names))

    lists = {name: await sent(name) for name in ("old", "input", "checkpoint", "ended", "again", "shared")}
    for job, kept in (("array.7", "checkpoint"), ("ended", "ended")):
        key = attempt_key(AttemptId(job=job, submitted_at=moment(0), number=1), KEPT)
        store.write(key, Kept(attempt=1, rank=0, checkpoint=lists[kept]).model_dump_json().encode())
    for path in (tmp_path / "store").rglob("*"):
        os.utime(path, (0, 0))
    lists |= {"again": await sent("again"), "new": await sent("new", "shared")}
    expire(store, Needed({"array"}, {lists["input"]}, set()), time.time() - 1000)
    for name in ("input", "checkpoint", "again", "new"):
        await receive(store, lists[name], tmp_path / "back")
    assert [len(list(store.listing(each))) for each in ("files", "lists", "jobs")] == [5, 4, 1]
