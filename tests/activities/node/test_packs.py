"""Packs on a node's agent, with real supervisors and no server."""

import asyncio
import os
import shutil
import signal
import sys
from unittest.mock import AsyncMock

import psutil
import pytest

from mulligan.activities.node import attempts, logs
from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.temporal.heartbeat import Beat
from mulligan.engine.attempt.messages import Pack
from mulligan.engine.attempt.node_queries import LogRequest
from mulligan.engine.retry.failure import Ending
from mulligan.worker.host import cgroup_parent
from support.node_rig import Node, request_for
from support.specs import MI
from support.waiting import is_alive

HELD = "echo $$ > $OUT/pid; until [ -e $OUT/go ]; do sleep 0.01; done"
EXITED, CANCELLED = Ending.EXITED, Ending.CANCELLED


@pytest.fixture(params=["cgroup", "watchdog"])
async def here(request, tmp_path, monkeypatch):
    parent = cgroup_parent() if request.param == "cgroup" else None
    if request.param == "cgroup" and not parent:
        pytest.skip("no cgroup can be made here")
    monkeypatch.setattr(attempts, "beat", AsyncMock(return_value=Beat.ACCEPTED))
    monkeypatch.setattr(AttemptActivities, "_check_on", AsyncMock())
    await (started := Node(tmp_path)).restart(cgroup_parent=parent)
    yield started
    started.close()
    shutil.rmtree(started.dirs.root, ignore_errors=True)


def pack_of(count, commands, otherwise="true", **spec):
    cases = " ".join(f"{index}) {command};;" for index, command in commands.items())
    command = f"case $MULLIGAN_INDEX in {cases} *) {otherwise};; esac"
    return request_for(command, job="a.pack-0", pack=Pack(first=0, count=count, room=10**6), **spec)


def holding(mebibytes, seconds):
    return f"""{sys.executable} -Sc 'import time; held = b"x" * ({mebibytes} << 20); time.sleep({seconds})'"""


def numbers(count, without=()):
    return [str(each) for each in range(count) if each not in without]


async def test_one_supervisor_runs_the_indices_and_each_has_its_own_log_result_and_folder(here):
    own = "echo $PPID >> $OUT/parents; ls; touch left; echo out $MULLIGAN_INDEX; "
    request = pack_of(20, {}, own + "echo $MULLIGAN_INDEX > $MULLIGAN_RESULT_FILE")
    outcome = await here.finish(request)
    assert ([each.result for each in outcome.packed], here.starts) == (list(range(20)), numbers(20))
    assert len(set((here.path / "parents").read_text().split())) == 1
    for index in request.indices():
        chunk = await logs.read_chunk(here.dirs, LogRequest(id=index.id, node="n", pool="p"))
        assert chunk.data == f"out {index.index}\n".encode()


async def test_an_index_inherits_no_peak_limit_or_process_from_the_one_before(here):
    leaves = "setsid sleep 600 >/dev/null 2>&1 & echo $! > $OUT/left"
    commands = {
        0: holding(40, 0.5),
        2: holding(100, 60),
        4: leaves,
        5: "! kill -0 $(cat $OUT/left)",
        6: "sleep 60",
    }
    runs = (await here.finish(pack_of(8, commands, grace_period=0.1).but(time_limit=4))).packed
    odd = {2: Ending.OOM, 6: Ending.TIMEOUT}
    assert [each.ending for each in runs] == [odd.get(index, EXITED) for index in range(8)]
    assert [each.succeeded for each in runs] == [index not in odd for index in range(8)]
    assert runs[0].peak_memory > 40 * MI
    assert max(runs[index].peak_memory or 0 for index in (1, 3, 7)) < 10 * MI


async def test_a_cancelled_index_stops_or_never_starts_and_the_others_go_on(here):
    request = pack_of(6, {1: HELD})
    pid = await here.leave_running(request)
    progress = await here.until_reported(request, 1)
    assert (progress.reached, len(progress.outcomes)) == (1, 1)
    await here.check(request, cancel=(0, 3))
    await here.check(request, cancel=(1,))
    runs = (await here.finish(request, is_repeat=True)).packed
    assert [each.ending for each in runs] == [EXITED, CANCELLED, EXITED, CANCELLED, EXITED, EXITED]
    assert (here.starts, is_alive(pid), runs[3].started_at) == (numbers(6, without=[3]), False, None)


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_closed_pack_begins_no_index_after_the_one_that_it_reported(here, restarts):
    request = pack_of(6, {2: HELD})
    await here.leave_running(request)
    progress = await here.check(request, closes=True)
    assert (progress.reached, progress.is_closed) == (2, True)
    if restarts:
        await here.restart()
    (here.path / "go").touch()
    assert (
        [each.succeeded for each in (await here.finish(request, is_repeat=True)).packed],
        here.starts,
    ) == (
        [True] * 3,
        numbers(3),
    )


async def test_a_pack_does_not_count_an_index_that_it_let_go_and_that_ran_on_its_node(here):
    request = pack_of(3, {0: HELD})
    await here.leave_running(request)
    await here.check(request, closes=True)
    assert (await here.finish(list(request.indices())[1])).succeeded
    (here.path / "go").touch()
    assert (len((await here.finish(request, is_repeat=True)).packed), here.starts) == (1, numbers(2))


async def test_a_pack_that_is_closed_at_any_moment_starts_only_what_it_says(here):
    request = pack_of(400, {20: "echo $$ > $OUT/pid"})
    await here.leave_running(request)
    progress = await here.check(request, closes=True)
    outcome = await here.finish(request, is_repeat=True)
    assert here.starts == numbers(len(outcome.packed))
    assert len(outcome.packed) <= progress.reached + 1


async def test_no_index_starts_twice_when_its_supervisor_is_killed(here):
    request = pack_of(5, {2: HELD})
    pid = await here.leave_running(request)
    os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
    outcome = await here.finish(request, is_repeat=True)
    assert [each.ending for each in outcome.packed] == [EXITED, EXITED, Ending.LOST]
    assert (outcome.ending, here.starts, is_alive(pid)) == (Ending.LOST, numbers(3), False)


async def test_no_index_starts_twice_however_often_the_agent_restarts(here):
    request = pack_of(200, {0: "echo $$ > $OUT/pid"})
    await here.leave_running(request)
    for count in (30, 60, 90):
        await here.restart()
        call = asyncio.create_task(here.repeat(request))
        async with asyncio.timeout(60):
            while len(here.starts) < count:
                await asyncio.sleep(0.005)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    outcome = await here.finish(request, is_repeat=True)
    assert (sum(each.succeeded for each in outcome.packed), here.starts) == (200, numbers(200))
