"""Waits for any number of jobs, through any outage."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TypeVar

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.tasks import first_of, for_each, logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import quoted
from mulligan.client.internal.pool.connection import address_of
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError
from mulligan.engine.job.record import Record

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)

T = TypeVar("T")
_LONG_POLLS = 32
_READS_AT_ONCE = 8
_IDS_A_QUERY = 200
_WAITS_AT_ONCE = 10_000
_SHORTEST_SEARCH_PAUSE = 1.0
# Searching takes at most a fifth of the time.
_SEARCH_PAUSE_FACTOR = 4


class Watcher:
    def __init__(self, jobs: JobClient, warn: Callable[[str], None]) -> None:
        self._jobs = jobs
        self._warn = warn
        self._trouble = ""
        self._endings: _Endings | None = None

    async def wait(self, job_id: str) -> Record:
        """Return the job's final record. Any number of these may run at once."""
        # A client may outlive an event loop, and a semaphore may not.
        if not self._endings or self._endings.loop is not asyncio.get_running_loop():
            self._endings = _Endings(self._jobs.pool.client, self.wait_alone)
        return await self._endings.wait(job_id)

    async def wait_many(
        self, ids: Sequence[str], on_end: Callable[[Record], object] = lambda _: None
    ) -> list[Record]:
        """Return the final records in the order of the ids, and call `on_end` as each job ends."""

        async def wait(job_id: str) -> Record:
            on_end(record := await self.wait(job_id))
            return record

        return await for_each(ids, wait, min(len(ids), _WAITS_AT_ONCE))

    async def wait_alone(self, job_id: str) -> Record:
        """Wait with a long poll of its own, for a caller that waits for one job at a time."""
        return await self.patiently(lambda: self._jobs.wait(job_id))

    async def records(self, job_id: str) -> AsyncGenerator[Record, None]:
        """Yield the record less and less often while nothing changes, and at once when the job ends."""
        ending = asyncio.create_task(self.wait(job_id))
        pause, last = _FIRST_PAUSE, None
        try:
            while not (last and last.state.is_final):
                record = (
                    ending.result()
                    if ending.done()
                    else await self.patiently(lambda: self._jobs.record(job_id))
                )
                has_moved = not last or len(record.attempts) != len(last.attempts)
                pause, last = _FIRST_PAUSE if has_moved else min(pause * 1.2, _LONGEST_PAUSE), record
                yield record
                await asyncio.wait([ending], timeout=pause)
        finally:
            ending.cancel()

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat the call through an outage, which jobs outlive too."""
        while True:
            try:
                return await call()
            except UnavailableError as error:
                trouble = str(error)
            except RPCError as error:
                if error.status not in _PASSING:
                    raise
                trouble = f"Temporal at {address_of(self._jobs.pool.client)} does not answer."
            if trouble != self._trouble:
                self._trouble = trouble
                self._warn(f"{trouble} Still waiting.")
            await asyncio.sleep(1)


class _Endings:
    """A waiter that bounds the calls to Temporal, however many jobs are awaited.

    The oldest waits get a long poll each. A search finds the jobs that end before their turn comes.
    """

    def __init__(self, client: Client, wait_alone: Callable[[str], Awaitable[Record]]) -> None:
        self.loop = asyncio.get_running_loop()
        self._client, self._wait_alone = client, wait_alone
        self._polls, self._reads = asyncio.Semaphore(_LONG_POLLS), asyncio.Semaphore(_READS_AT_ONCE)
        # The job of each wait that has no poll yet.
        self._unpolled: dict[asyncio.Event, str] = {}
        self._searcher: asyncio.Task[None] | None = None

    async def wait(self, job_id: str) -> Record:
        if not self._polls.locked():
            async with self._polls:
                return await self._wait_alone(job_id)
        records, is_closed = list[Record](), asyncio.Event()

        async def poll() -> None:
            async with self._polls:
                self._unpolled.pop(is_closed, None)
                records.append(await self._wait_alone(job_id))

        async def read_once_closed() -> None:
            await is_closed.wait()
            async with self._reads:
                records.append(await self._wait_alone(job_id))

        self._unpolled[is_closed] = job_id
        if not self._searcher or self._searcher.done():
            self._searcher = asyncio.create_task(self._keep_searching())
        try:
            await first_of(poll(), read_once_closed())
        finally:
            self._unpolled.pop(is_closed, None)
        return records[0]

    async def _keep_searching(self) -> None:
        took = 0.0
        while self._unpolled:
            await asyncio.sleep(max(_SHORTEST_SEARCH_PAUSE, took * _SEARCH_PAUSE_FACTOR))
            began, waits = time.monotonic(), defaultdict[str, list[asyncio.Event]](list)
            for is_closed, job_id in self._unpolled.items():
                waits[job_id].append(is_closed)
                # An index in a pack has no workflow to find, but has ended once its array has.
                if parts := names.split_index_id(job_id):
                    waits[parts[0]].append(is_closed)
            ids = list(waits)
            with logging_failures("Could not search for ended jobs", RPCError, level=logging.INFO):
                for first in range(0, len(ids), _IDS_A_QUERY):
                    async for found in self._client.list_workflows(
                        _closed(ids[first : first + _IDS_A_QUERY])
                    ):
                        for is_closed in waits[found.id]:
                            self._unpolled.pop(is_closed, None)
                            is_closed.set()
            took = time.monotonic() - began


def _closed(ids: list[str]) -> str:
    return (
        f"WorkflowId IN ({', '.join(map(quoted, ids))}) "
        "AND ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"
    )
