"""A node's agent with real supervisors, called as a job would call it, with no server."""

import asyncio
import os
import shutil
import threading
from unittest.mock import AsyncMock

import psutil
import pytest

from mulligan.activities.node import attempts, cleanup, logs
from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.options import NodeOptions, Secret
from mulligan.activities.node.process import runner
from mulligan.activities.node.runner import Categories
from mulligan.activities.store.store import Store
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import Beat
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.error_line import MOST_ERROR_BYTES
from mulligan.engine.attempt.messages import MOST_MESSAGE_BYTES, Pack, StopRequest
from mulligan.engine.attempt.node_queries import LogRequest
from mulligan.engine.model import json_bytes
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Config
from support.node_rig import Node, request_for
from support.specs import MI
from support.waiting import is_alive, until

LASTING = "echo $$ > $OUT/pid; exec sleep 600"


@pytest.fixture
async def here(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "beat", AsyncMock(return_value=Beat.ACCEPTED))
    monkeypatch.setattr(AttemptActivities, "_check_on", AsyncMock())
    # Only the search of open files then keeps an attempt from being reported while it lives.
    monkeypatch.setattr(runner, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(runner, "_SEARCH_INTERVAL", 0.02)
    await (started := Node(tmp_path)).restart()
    yield started
    started.close()
    shutil.rmtree(started.dirs.root, ignore_errors=True)


def remove_folder(dirs, attempt):
    shutil.rmtree(dirs.attempt(attempt).path, ignore_errors=True)


def remove_files(dirs, attempt):
    for path in dirs.attempt(attempt).path.iterdir():
        if not path.is_dir():
            path.unlink(missing_ok=True)


def remove_all_but_the_lease(dirs, attempt):
    dirs.attempt(attempt).alive.unlink()
    dirs.attempt(attempt).started.unlink()


def remove_everything(dirs, _):
    for folder in (dirs.root / "jobs", dirs.live):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("remove", [remove_folder, remove_files, remove_all_but_the_lease, remove_everything])
async def test_an_attempt_whose_files_are_removed_is_lost_once_it_is_dead_and_never_starts_again(
    here, remove, restarts
):
    request = request_for(LASTING)
    pid = await here.leave_running(request)
    (supervisor := psutil.Process(pid).parent()).suspend()
    try:
        remove(here.dirs, request.id)
        if restarts:
            await here.restart()
        call = asyncio.create_task(here.repeat(request))
        assert not (await asyncio.wait([call], timeout=0.1))[0]
    finally:
        supervisor.resume()
    outcome = await call
    assert (outcome.ending, is_alive(pid), here.starts) == (Ending.LOST, False, ["j"])
    assert "were removed" in outcome.message
    assert (await here.call(request_for("true", job="next"))).succeeded


async def test_a_job_that_removes_its_own_folder_starts_once(here):
    request = request_for('rm -rf "$(dirname "$PWD")"; exec sleep 600')
    assert [(await each(request)).ending for each in (here.call, here.repeat)] == [Ending.LOST] * 2
    assert here.starts == ["j"]


@pytest.mark.parametrize(
    ("restarts", "was_running", "fail_fast", "ending"),
    [(False, False, False, Ending.LOST), (True, True, False, Ending.LOST), (True, False, True, Ending.LOST), (True, False, False, Ending.RETURNED)],
)  # fmt: skip
async def test_an_ended_attempt_with_no_files_is_lost_if_anything_shows_that_it_started(
    here, restarts, was_running, fail_fast, ending
):
    request = request_for("true", fail_fast=fail_fast)
    assert (await here.call(request)).succeeded
    remove_everything(here.dirs, request.id)
    if restarts:
        await here.restart()
    assert ((await here.repeat(request, was_running=was_running)).ending, here.starts) == (ending, ["j"])


async def test_an_attempt_whose_first_call_comes_after_the_repeat_is_returned_and_never_starts(here):
    request = request_for("true")
    assert [(await each(request)).ending for each in (here.repeat, here.call)] == [Ending.RETURNED] * 2
    assert (here.starts, here.agent.is_idle) == ([], True)


async def test_a_fail_fast_attempt_that_the_node_handed_back_is_not_in_doubt(here):
    request = request_for("true", fail_fast=True).but(resources={"cpu": 10**6, "memory": MI})
    assert [(await each(request)).ending for each in (here.call, here.repeat)] == [Ending.RETURNED] * 2


async def test_an_attempt_that_was_stopped_before_any_call_arrived_ends_as_it_was_told(here):
    request = request_for("true")
    await here.agent.stop(StopRequest(id=request.id, ending=Ending.ABANDONED))
    outcome = await here.repeat(request)
    assert (outcome.ending, outcome.failure, here.starts) == (Ending.ABANDONED, None, [])


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("removed", ["a.0", "a.1", "a.pack"])
async def test_no_index_of_a_pack_starts_again_when_a_folder_of_its_journal_is_removed(
    here, removed, restarts
):
    command = (
        "[ $MULLIGAN_INDEX = 1 ] || exit 0; echo $$ > $OUT/pid; until [ -e $OUT/go ]; do sleep 0.01; done"
    )
    request = request_for(command, job="a.pack", pack=Pack(first=0, count=3, room=10**5))
    pid = await here.leave_running(request)
    await here.until_reported(request, 1)
    if restarts:
        await here.restart()
    remove_folder(here.dirs, request.id.but(job=removed))
    if removed == "a.0":
        (here.path / "go").touch()
    outcome = await here.repeat(request)
    endings = [each.ending for each in outcome.packed]
    if removed == "a.0":
        first = Ending.LOST if restarts else Ending.EXITED
        assert (endings, here.starts) == ([first, Ending.EXITED, Ending.EXITED], ["0", "1", "2"])
    else:
        assert (outcome.ending, endings) == (Ending.LOST, [Ending.EXITED, Ending.LOST])
        assert (here.starts, is_alive(pid)) == (["0", "1"], False)


async def test_a_pack_counts_its_room_in_bytes(here):
    command = f"""echo '"{"😀" * 1000}"' > $MULLIGAN_RESULT_FILE"""
    outcome = await here.call(request_for(command, job="a.pack", pack=Pack(first=0, count=9, room=8000)))
    assert [each.result for each in outcome.packed] == ["😀" * 1000] * 2


async def test_an_attempt_is_handed_back_while_another_holds_one_of_its_gpus(here):
    holder = request_for(LASTING, job="holder", gpus=(0, 1))
    await here.leave_running(holder)
    await here.restart()
    outcome = await here.call(request_for("true", job="second", gpus=(1, 2)))
    assert (outcome.ending, outcome.message) == (
        Ending.RETURNED,
        "Node n could not take the job: job holder still holds GPU 1.",
    )
    assert (await here.call(request_for("true", job="beside", gpus=(2,)))).succeeded
    await here.agent.stop_all(Ending.CANCELLED)
    await here.restart()
    assert (await here.call(request_for("true", job="after", gpus=(1,)))).succeeded


async def test_a_live_entry_without_gpus_is_attached_to(here):
    request = request_for(LASTING)
    await here.leave_running(request)
    entry = here.dirs.live_entry(request.id)
    write_json(entry, {key: read_json(entry)[key] for key in ("id", "resources", "taskToken")})
    await here.restart()
    assert here.agent.running == [request.id]
    await here.agent.stop(StopRequest(id=request.id, ending=Ending.CANCELLED))
    assert (await here.repeat(request)).ending is Ending.CANCELLED


def hang_at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(path)
    return path


def release(fifo):
    os.close(os.open(fifo, os.O_RDWR))


@pytest.mark.parametrize("what", ["shared", "secret"])
async def test_an_attempt_that_hangs_in_preparation_is_returned_and_holds_no_other_up(here, what):
    await here.restart(dirs=(dirs := NodeDirs(here.dirs.root, here.path / "shared")))
    request = request_for("true", secrets={"TOKEN": "token"} if what == "secret" else {}).but(
        node_lost_after=2
    )
    fifo = hang_at(
        here.path / "secret" if what == "secret" else dirs.checkpoint(request.id).parent / "job.json"
    )
    here.options = NodeOptions(secrets={"token": Secret(file=str(fifo))})
    hung, other = await asyncio.gather(here.call(request), here.call(request_for("true", job="other")))
    release(fifo)
    assert (hung.ending, other.succeeded, here.starts) == (Ending.RETURNED, True, ["j"])
    assert f"{here.path / what} did not answer in" in hung.message


async def test_reading_a_log_that_hangs_ends_with_the_cause(here, monkeypatch):
    monkeypatch.setattr(logs, "_LONGEST_READ", 0.05)
    attempt = request_for("true").id
    fifo = hang_at(here.dirs.log(attempt) / "log")
    with pytest.raises(TimeoutError, match="did not answer"):
        await logs.read_chunk(here.dirs, LogRequest(pool="p", node="n", id=attempt))
    release(fifo)


async def test_threads_that_hang_are_bounded_and_do_not_hold_up_an_exit():
    threads, mended, began = DaemonThreads(2), threading.Event(), []

    def hang():
        began.append(threading.current_thread().daemon)
        mended.wait()

    errors = await asyncio.gather(
        *(threads.call_within(0.1, "it", hang) for _ in range(5)), return_exceptions=True
    )
    assert ([str(each) for each in errors], began) == (["it did not answer in 0.1s"] * 5, [True, True])
    mended.set()
    assert await threads.call_within(30, "it", lambda: 7) == 7


async def test_a_huge_working_directory_gives_a_short_message_that_keeps_its_cause(here):
    outcome = await here.call(request_for("true", working_dir="😀" * 60_000))
    assert (outcome.exit_code, outcome.message.endswith("File name too long.")) == (126, True)
    assert json_bytes(outcome) < MOST_MESSAGE_BYTES + MOST_ERROR_BYTES + 500


async def test_patterns_are_matched_away_from_the_loop(monkeypatch):
    rules = ErrorCategories.model_validate(
        {"categories": [{"name": "c", "rules": [{"onTerminationMessage": {"pattern": "x"}}]}]}
    )
    monkeypatch.setattr(
        "mulligan.activities.node.runner.read_config",
        AsyncMock(return_value=Config(version=1, categories=rules)),
    )
    request = request_for("false").but(config_version=1)
    given, thread = await Categories(None).judge(
        request, lambda each: (each, threading.current_thread()), has_failed=True
    )
    assert (given, thread.daemon) == (rules, True)


async def test_a_node_cleans_its_own_disk_while_its_shared_folder_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "_INTERVAL", 1)
    monkeypatch.setattr(rpc, "is_open", AsyncMock(return_value=False))
    dirs = NodeDirs(tmp_path / "own", tmp_path / "shared")
    (old := dirs.root / "jobs" / "old-0").mkdir(parents=True)
    fifo = hang_at(dirs.shared / "jobs" / "old-0" / "job.json")
    with pytest.raises(TimeoutError, match="shared did not answer"):
        await cleanup.clean_up(None, dirs, NodeOptions(keep_logs=-1))
    release(fifo)
    assert not old.exists()


@pytest.mark.parametrize("meanwhile", ["cleaned", "removed", "cancelled", "rebooted"])
async def test_a_success_that_waited_for_its_store_through_a_restart_has_its_outputs_or_fails(
    here, monkeypatch, meanwhile
):
    monkeypatch.setattr(rpc, "is_open", AsyncMock(return_value=True))
    monkeypatch.setattr(runner, "Store", lambda location, *_: Store(location, "n", "p"))
    request = request_for(
        "echo made > model; echo $$ > $OUT/pid", outputs=["model"], store=str(here.path / "store")
    )
    folder = here.dirs.attempt(request.id)
    await here.leave_running(request)
    await asyncio.to_thread(until, folder.keeping.exists)
    if meanwhile == "rebooted":
        monkeypatch.setattr(runner, "boot_id", lambda: "another")
    await here.restart()
    await cleanup.clean_up(None, here.dirs, NodeOptions(keep_scratch=0))
    if meanwhile == "removed":
        shutil.rmtree(folder.scratch)
    if meanwhile == "cancelled":
        await here.agent.stop(StopRequest(id=request.id, ending=Ending.CANCELLED))
    else:
        (here.path / "store").mkdir()
    outcome = await here.repeat(request)
    assert outcome.succeeded == bool(outcome.outputs) == (meanwhile == "cleaned")
    await cleanup.clean_up(None, here.dirs, NodeOptions(keep_scratch=0))
    assert not folder.scratch.exists()
