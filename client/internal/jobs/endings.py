"""Waits for any number of jobs, with a bounded number of calls to Temporal."""

import asyncio
import logging
import time

from temporalio.service import RPCError

from mulligan.activities.tasks import first_of, logging_failures
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.client.internal.pool.client import PoolClient, quoted
from mulligan.engine.job.record import Record

_LONG_POLLS = 32
_READS_AT_ONCE = 8
_IDS_A_QUERY = 200
_SHORTEST_PAUSE = 1.0
# Searching takes at most a fifth of the time.
_PAUSE_FACTOR = 4


class Endings:
    """The oldest jobs get a long poll each. Those that end while they wait for one are found by a search."""

    def __init__(self, pool: PoolClient, watcher: Watcher) -> None:
        self._client, self._watcher = pool.client, watcher
        self._polls, self._reads = asyncio.Semaphore(_LONG_POLLS), asyncio.Semaphore(_READS_AT_ONCE)
        self._unpolled: dict[str, asyncio.Event] = {}
        self._searcher: asyncio.Task[None] | None = None

    async def wait(self, job_id: str) -> Record:
        """One wait for each id at a time."""
        records: list[Record] = []
        is_closed = self._unpolled[job_id] = asyncio.Event()

        async def poll() -> None:
            async with self._polls:
                self._unpolled.pop(job_id, None)
                records.append(await self._watcher.wait(job_id))

        async def read_once_closed() -> None:
            await is_closed.wait()
            async with self._reads:
                records.append(await self._watcher.wait(job_id))

        if not self._searcher or self._searcher.done():
            self._searcher = asyncio.create_task(self._keep_searching())
        try:
            await first_of(poll(), read_once_closed())
        finally:
            self._unpolled.pop(job_id, None)
        return records[0]

    async def _keep_searching(self) -> None:
        took = 0.0
        while self._unpolled:
            await asyncio.sleep(max(_SHORTEST_PAUSE, took * _PAUSE_FACTOR))
            began, ids = time.monotonic(), list(self._unpolled)
            with logging_failures("Could not search for ended jobs", RPCError, level=logging.INFO):
                for first in range(0, len(ids), _IDS_A_QUERY):
                    await self._search(ids[first : first + _IDS_A_QUERY])
            took = time.monotonic() - began

    async def _search(self, ids: list[str]) -> None:
        query = (
            f"WorkflowId IN ({', '.join(map(quoted, ids))}) "
            "AND ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"
        )
        async for found in self._client.list_workflows(query):
            if is_closed := self._unpolled.pop(found.id, None):
                is_closed.set()
