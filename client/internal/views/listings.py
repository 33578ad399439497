"""Adds to a list of jobs what only their records have."""

import asyncio
import logging
import time
from collections.abc import Sequence

from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Listing
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State

# An unfinished job answers only through a control worker, and a list must not need one.
_ANSWER_SECONDS = 3.0


async def with_attempts(jobs: JobClient, listed: Sequence[Listing]) -> list[Listing]:
    is_answered = True

    async def read(job: Listing) -> Listing:
        nonlocal is_answered
        if (job.attempt_count or job.state is State.FAILED) and (is_answered or job.state.is_final):
            with logging_failures(f"Could not read {job.id}", MulliganError, RPCError, level=logging.INFO):
                try:
                    return _with_record(job, await asyncio.wait_for(jobs.record(job.id), _ANSWER_SECONDS))
                except TimeoutError:
                    is_answered = False
        return job

    return await for_each(listed, read)


def _with_record(job: Listing, record: Record) -> Listing:
    if not record.attempts:
        return job if job.is_array else job.but(error=record.message)
    last = record.attempts[-1]
    seconds = seconds_of(last)
    if record.state is State.RUNNING and last.started_at:
        seconds = max(round(time.time() - last.started_at.timestamp(), 2), 0)
    job = job.but(node=last.node, seconds=seconds)
    if failed := next((each for each in reversed(record.attempts) if each.category), None):
        return job.but(last_category=failed.category, last_subcategory=failed.subcategory, error=failed.error)
    return job
