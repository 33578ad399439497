import asyncio

import pytest

from mulligan.activities import tasks
from mulligan.worker.control_worker import running


async def broken():
    raise KeyError("broken")


async def test_a_chore_that_fails_takes_its_process_down_with_its_own_error():
    with pytest.raises(KeyError, match="broken"):
        async with running([], broken()):
            await asyncio.Event().wait()


async def test_a_chore_that_is_restarted_logs_each_failure(caplog, monkeypatch):
    monkeypatch.setattr(tasks, "_RESTART_SECONDS", 0)
    runs, is_running = [], asyncio.Event()

    async def fails_twice():
        runs.append(None)
        if len(runs) <= 2:
            await broken()
        is_running.set()
        await asyncio.Event().wait()

    async with tasks.background(tasks.restart_on_failure("Counting", fails_twice)) as [task]:
        await is_running.wait()
    assert (
        caplog.text.count("Counting failed"),
        caplog.text.count("KeyError: 'broken'"),
        task.cancelled(),
    ) == (2, 2, True)


async def test_the_first_error_of_many_calls_is_raised_and_starts_no_more():
    called = []

    async def call(number):
        called.append(number)
        await asyncio.sleep(0)
        if number == 3:
            await broken()

    with pytest.raises(KeyError):
        await tasks.for_each(range(100), call, 2)
    assert max(called) <= 5
