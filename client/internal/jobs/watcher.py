"""Watches a job until it ends, through any outage."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from temporalio.service import RPCError, RPCStatusCode

from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.connection import address_of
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


class Watcher:
    def __init__(self, jobs: JobClient, warn: Callable[[str], None]) -> None:
        self._jobs = jobs
        self._warn = warn
        self._trouble = ""

    async def wait(self, job_id: str) -> Record:
        return await self.patiently(lambda: self._jobs.wait(job_id))

    async def records(self, job_id: str) -> AsyncGenerator[Record, None]:
        """Looks less and less often while nothing changes, but sees the end at once."""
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
        """Jobs outlive an outage, so waiting for them does too."""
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
