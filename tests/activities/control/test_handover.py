import asyncio
from unittest.mock import AsyncMock

from mulligan.activities.control import pool
from mulligan.activities.control.pool import Handover
from support.pools import ask_of


async def is_awaited(here, then=lambda: None):
    post = AsyncMock(side_effect=lambda _: then())
    assert await asyncio.wait_for(here.ask(ask_of("job"), post), 60) is None
    return post.call_args.args[0].is_awaited


async def test_a_job_waits_only_in_the_pools_own_worker_and_until_the_pool_has_moved(monkeypatch):
    here = Handover()
    assert not await is_awaited(here)
    here.release([])
    assert await is_awaited(here, lambda: here.release(["job"]))
    assert await is_awaited(here, here.end) and not await is_awaited(here)
    here.release([])
    monkeypatch.setattr(pool, "_PATIENCE", 0)
    assert await is_awaited(here) and not await is_awaited(here)
