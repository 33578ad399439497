"""Reads what a webhook's messages need to know of jobs, from Temporal's index."""

import asyncio
from contextlib import suppress

from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Selection
from mulligan.engine import names
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.reports.webhook_backlog import SetKey

_MOST_FAILURES = 2_000
_READING_SECONDS = 10.0
# An array ends a moment before its last job does, and the index lags behind that.
_PAUSES = (0, 0.2, 0.8, 2)


class IndexedJobs:
    def __init__(self, jobs: JobClient) -> None:
        self._jobs = jobs

    async def failures_of(self, array: str, failed: int) -> list[JobRecord]:
        """Read as many of an array's failed jobs as can be read in a few seconds."""
        found: dict[str, JobRecord] = {}

        async def read(job: str) -> None:
            with suppress(MulliganError):
                if (record := await self._jobs.one_job(job)).state is State.FAILED:
                    found[job] = record

        with logging_failures(f"Could not read all the failures of {array}", TimeoutError, RPCError):
            async with asyncio.timeout(_READING_SECONDS):
                for pause in _PAUSES:
                    await asyncio.sleep(pause)
                    await for_each([job for job in await self._listed(array) if job not in found], read)
                    if len(found) >= min(failed, _MOST_FAILURES):
                        break
        return sorted(found.values(), key=lambda each: each.index or 0)

    async def has_finished(self, job_set: SetKey) -> bool:
        unfinished = Selection(queue=job_set.queue, job_set=job_set.id, unfinished=True)
        return not [each async for each in self._jobs.search.listings(unfinished, most=1)]

    async def _listed(self, array: str) -> set[str]:
        query = Selection(state=State.FAILED, array=array).query(self._jobs.pool.name)
        return {
            each.id
            async for each in self._jobs.pool.client.list_workflows(query, limit=_MOST_FAILURES)
            if (parts := names.split_index_id(each.id)) and parts[0] == array
        }
