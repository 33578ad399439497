"""Fetching into a user's folder loses nothing of theirs."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from mulligan.activities.store import drafts
from mulligan.activities.store.delivery import FolderOrigin, deliver
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.output_files import list_outputs, scan
from mulligan.activities.store.removals import with_safe_removals
from mulligan.activities.store.store import StoredFileError, file_key
from mulligan.activities.store.transfer import receive, send
from support.files import contents_of, make_files
from support.waiting import until


@pytest.fixture
def job(store, project, tmp_path):
    async def run(command, *, inputs=(), outputs=(".",), meanwhile=":"):
        """Run a command in a copy of the inputs while the user runs another, and fetch its outputs."""
        scratch, since = tmp_path / f"scratch-{os.urandom(4).hex()}", time.time()
        sent = await receive(store, await send(store, project, list_inputs(project, inputs).listed), scratch)
        before = scan(scratch, outputs)
        # File times are coarse.
        until(lambda: (tmp_path / "now").touch() or (tmp_path / "now").stat().st_ctime > since)
        for folder, each in ((scratch, command), (project, meanwhile)):
            subprocess.run(each, shell=True, cwd=folder, check=True, umask=0o022)
        found = with_safe_removals(list_outputs(scratch, outputs, before=before), sent, scratch, scratch)
        digest = await send(store, scratch, found.listed)
        origin = FolderOrigin(
            since, {each.path: each for each in sent.entries}, tuple(project / each for each in inputs)
        )
        return SimpleNamespace(
            digest=digest,
            since=since,
            notes=found.notes,
            delivery=await deliver(store, digest, project, origin),
        )

    return run


def texts_in(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


async def test_both_versions_of_a_file_that_was_edited_meanwhile_are_kept(job, project):
    names = ["alone", "touched", "both", "removed", "unsent", "stale", "both.yours"]
    make_files(project, dict.fromkeys(names, "old"))
    ran = await job(
        "touch touched; rm removed; for f in both unsent stale new; do printf job >$f; done",
        inputs=names[:4],
        meanwhile="for f in alone touched both removed unsent new; do printf mine >$f; done",
    )
    aside = ["both.yours-2", "new.yours", "unsent.yours"]
    assert sorted(each.name for each in ran.delivery.set_aside) == aside
    assert texts_in(project) == (
        dict.fromkeys(["alone", "touched", "removed", *aside], "mine")
        | dict.fromkeys(["both", "unsent", "stale", "new"], "job")
        | {"both.yours": "old"}
    )


async def test_a_file_that_was_left_out_of_an_input_is_kept_but_a_cache_is_not(job, project):
    make_files(project, {".gitignore": "rows\n", "rows": "mine", "__pycache__/a.pyc": "old"})
    for row in ("one", "two"):
        await job(f"mkdir __pycache__; printf {row} | tee rows __pycache__/a.pyc", inputs=["."])
    kept = {".gitignore": "rows\n", "rows.yours": "mine", "rows.yours-2": "one"}
    assert texts_in(project) == kept | {"rows": "two", "__pycache__/a.pyc": "two"}


async def test_a_second_fetch_replaces_an_earlier_ones_files_but_keeps_an_edit(job, store, tmp_path):
    first, second = [await job(f"printf {text} >model; printf {text} >notes") for text in ("one", "two")]
    best, origin = tmp_path / "best", FolderOrigin(first.since)
    await deliver(store, first.digest, best, origin)
    edited_at = (make_files(best, {"notes": "mine"}) / "notes").stat().st_ctime
    until(lambda: (tmp_path / "now").touch() or (tmp_path / "now").stat().st_ctime > edited_at)
    # The store has the edit too, as some job's input.
    await send(store, best, list_inputs(best, ["."]).listed)
    for _ in range(2):
        await deliver(store, second.digest, best, origin)
        assert texts_in(best) == {"model": "two", "notes": "two", "notes.yours": "mine"}


async def test_a_second_fetch_keeps_a_correction_that_another_job_made(job, store, tmp_path):
    first, correction = [await job(f"printf {text} >model") for text in ("one", "corrected")]
    for each in (first, correction, first):
        await deliver(store, each.digest, tmp_path / "best", FolderOrigin(each.since))
    assert texts_in(tmp_path / "best") == {"model": "one", "model.yours": "corrected"}


@pytest.mark.parametrize(("target", "outputs"), [("current", ["new"]), ("taken/new", ["new", "taken"])])
async def test_an_input_stays_if_where_the_job_moved_it_does_not_come_back(job, project, target, outputs):
    for each in make_files(project, {"new": "new", "current": "old", "taken": "own"}).iterdir():
        os.utime(each, (9, 9))
    await job(f"mkdir taken; mv new {target}", inputs=["new", "current"], outputs=outputs)
    assert texts_in(project) == {"new": "new", "current": "old", "taken": "own"}


async def test_it_writes_through_the_users_links_unless_the_job_made_a_link_there(job, project, tmp_path):
    make_files(tmp_path, {"big/disk/earlier": "old", "big/score": "old", "project/epoch3": "old"})
    for name, target in (("results", "../big/disk"), ("score", "../big/score"), ("last", "epoch3")):
        (project / name).symlink_to(target)
    await job(
        "mkdir results; printf 1 >score; printf 9 >../e9; ln -s ../e9 last; printf 2 >top; ln -s ../top results/up"
    )
    assert texts_in(tmp_path / "big") == {"disk/earlier": "old", "disk/up": "2", "score": "1"}
    assert [(project / each).read_text() for each in ("last", "epoch3")] == ["9", "old"]
    assert (project / "results").is_symlink() and (project / "score").is_symlink()


async def test_a_job_that_replaced_an_input_replaces_the_link_that_it_was_sent_by(job, project, tmp_path):
    for name in make_files(tmp_path / "raw", {"replaced": "old", "appended": "old"}).iterdir():
        (project / name.name).symlink_to(name)
    await job("sed -i s/old/new/ replaced; printf er >>appended", inputs=["replaced", "appended"])
    assert texts_in(project) == {"replaced": "new", "appended": "older"}
    assert texts_in(tmp_path / "raw") == {"replaced": "old", "appended": "older"}


async def test_the_files_of_a_folder_that_was_moved_into_the_way_are_kept(job, project):
    make_files(project, {"best/model": "mine"})
    await job("mkdir out; printf job >out/model", meanwhile="mv best out")
    assert texts_in(project) == {"out/model": "job", "out/model.yours": "mine"}


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("gzip a.csv", "a.csv"),
        ("mkdir done; mv a.csv done", "a.csv"),
        ("cat a.csv >>all; rm a.csv", "a.csv"),
        ("mv a.csv b.csv; touch empty; mkdir __pycache__; echo >__pycache__/x", "b.csv"),
    ],
)
async def test_an_input_is_removed_only_if_all_that_the_job_wrote_is_kept(job, project, command, left):
    make_files(project, {"a.csv": "rows", "all": "old"})
    ran = await job(command, inputs=["."], outputs=["*.csv"])
    assert texts_in(project) == {left: "rows", "all": "old"}
    assert any("removal of a.csv is not kept" in each for each in ran.notes) == (left == "a.csv")


async def test_a_new_link_to_a_folder_does_not_pass_for_the_removal_of_its_files(job, project):
    make_files(project, {"data/a": "old"})
    (project / "shortcut").symlink_to("data")
    await job("ln -s . data/self", inputs=["."], outputs=["data/*", "shortcut"])
    assert (project / "data/a").read_text() == "old"


async def test_nothing_private_is_opened(job, project):
    make_files(project, dict.fromkeys(["private/list", "private/summary", "tool", "team", "key"], "old"))
    modes = {"private": 0o700, "private/summary": 0o600, "tool": 0o700, "team": 0o664}
    for name, mode in modes.items():
        (project / name).chmod(mode)
    await job(
        "mkdir private; for f in private/summary tool team key; do echo >$f; done; chmod +x tool; chmod 600 key"
    )
    modes["key"] = 0o600
    assert {name: (project / name).stat().st_mode & 0o777 for name in modes} == modes


async def test_only_files_are_replaced_and_the_other_outputs_still_arrive(job, project):
    make_files(project, {"folder/mine": "mine", "file": "mine"})
    os.mkfifo(project / "pipe")
    ran = await job("echo >folder; echo >pipe; mkdir file; echo >file/a; printf job >other")
    assert sorted(each.name for each in ran.delivery.blocked) == ["file", "folder", "pipe"]
    assert texts_in(project) == {"folder/mine": "mine", "file": "mine", "other": "job"}
    assert (project / "pipe").is_fifo()


async def test_nothing_is_removed_beyond_a_link_that_was_sent_as_its_content(job, project, tmp_path):
    make_files(tmp_path, {"big-disk/a": "old"})
    (project / "results").symlink_to("../big-disk")
    await job("rm -r results", inputs=["results"])
    assert texts_in(tmp_path / "big-disk") == {"a": "old"}


@pytest.mark.parametrize("has_nameless_files", [True, False])
async def test_a_damaged_output_leaves_the_folder_as_it_was(
    job, store, tmp_path, monkeypatch, has_nameless_files
):
    if not has_nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    ran = await job("printf job >model")
    [entry] = list_inputs(tmp_path / "project", ["model"]).listed.files
    store.write(file_key(entry.digest), b"bad")
    before = contents_of(folder := make_files(tmp_path / "to", {"model": "mine"}))
    with pytest.raises(StoredFileError):
        await deliver(store, ran.digest, folder, FolderOrigin(ran.since))
    assert contents_of(folder) == before


@pytest.mark.parametrize("has_nameless_files", [True, False])
async def test_a_killed_fetch_leaves_no_part_or_the_next_removes_it(
    job, project, monkeypatch, has_nameless_files
):
    killed = f"""if 1:
        import os, pathlib
        from mulligan.activities.store.drafts import draft_of
        {"" if has_nameless_files else "del os.O_TMPFILE"}
        with draft_of(pathlib.Path("model")) as draft:
            os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -9
    assert len(list(project.iterdir())) == (0 if has_nameless_files else 1)
    assert list_inputs(project, ["."]).listed.entries == ()
    monkeypatch.setattr(drafts, "_ABANDONED_SECONDS", 0)
    await job("printf job >model")
    assert texts_in(project) == {"model": "job"}
