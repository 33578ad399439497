import asyncio
import time
from types import SimpleNamespace

import pytest

from mulligan.client import UnavailableError
from mulligan.web.readings import Readings


async def test_many_pages_share_one_reading_until_the_user_changes_something():
    readings, calls = Readings(), []

    async def read():
        calls.append(None)
        return len(calls)

    async def get():
        return (await readings.get("q", read, fresh=600, patience=600)).value

    assert [*await asyncio.gather(*(get() for _ in range(10))), await get()] == [1] * 11
    readings.note_change()
    assert await get() == 2


async def test_a_reading_that_hangs_or_fails_leaves_the_one_before_it():
    readings, answer = Readings(), asyncio.Future()
    await readings.get("q", lambda: asyncio.sleep(0, "old"), fresh=0, patience=600)
    reading = await readings.get("q", lambda: answer, fresh=0, patience=0)
    assert (reading.value, reading.error, reading.seconds_waited > 0) == ("old", None, True)
    answer.set_exception(UnavailableError("down"))
    await readings.get("q", lambda: pytest.fail("It was asked twice."), fresh=0, patience=600)
    assert (reading.value, str(reading.error), reading.is_stale) == ("old", "down", True)


async def test_a_value_is_stale_once_the_next_is_overdue(monkeypatch):
    readings, answer = Readings(), asyncio.Future()
    assert not (await readings.get("q", lambda: asyncio.sleep(0, "old"), fresh=0, patience=600)).is_stale
    assert not (reading := await readings.get("q", lambda: answer, fresh=0, patience=0)).is_stale
    later = time.monotonic() + 600
    monkeypatch.setattr("mulligan.web.readings.time", SimpleNamespace(monotonic=lambda: later))
    assert reading.is_stale
    answer.cancel()
