"""The use that `show` adds to a record. What does not come soon, or is another's, is left out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable
from typing import TypeVar

from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.use_curves import read_current, read_kept, read_stored
from mulligan.engine.attempt.kept_use import KeptUse
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.attempt_curve import curve_of, running_attempt
from mulligan.engine.job.record import Attempt, JobRecord

_ANSWER_SECONDS, _STORE_SECONDS = 2.0, 1.0
_MOST_CURVES, _MOST_NODES_ASKED = 3, 16

T = TypeVar("T")


async def if_soon(answer: Awaitable[T], seconds: float = _ANSWER_SECONDS) -> T | None:
    with logging_failures("Could not read a job's use", MulliganError, RPCError, OSError, level=logging.INFO):
        return await asyncio.wait_for(answer, seconds)
    return None


async def use_of_job(jobs: JobClient, record: JobRecord) -> tuple[list[CurrentUse], list[UseCurve]]:
    """Read what each replica uses now, and the curves of the latest attempts."""
    attempts, running = record.attempts[-_MOST_CURVES:], running_attempt(record)
    current, kept = await asyncio.gather(
        _of_gang(jobs, record), asyncio.gather(*(_kept(jobs, record, each) for each in attempts))
    )
    if running and not running.replicas and kept[-1]:
        current = [kept[-1].current(0)]
    curves = (
        curve_of(record, each.number, _charted_rank(each), its)
        for each, its in zip(attempts, kept, strict=True)
    )
    return current, [each for each in curves if each.points]


def _charted_rank(attempt: Attempt) -> int:
    peaks = [each.peak_memory_bytes or 0 for each in attempt.replicas or (attempt,)]
    return peaks.index(max(peaks))


async def _kept(jobs: JobClient, record: JobRecord, attempt: Attempt) -> KeptUse | None:
    async def from_anywhere() -> list[KeptUse | None]:
        return [await read_kept(jobs, record, attempt.number, rank)]

    rank = _charted_rank(attempt)
    if answered := await if_soon(from_anywhere()):
        return answered[0]
    return await if_soon(read_stored(jobs, record, attempt.number, rank), _STORE_SECONDS)


async def _of_gang(jobs: JobClient, record: JobRecord) -> list[CurrentUse]:
    by_node: dict[str, list[AttemptId]] = defaultdict(list)
    first = AttemptId(job=record.id, submitted_at=record.submitted_at, number=len(record.attempts) or 1)
    if (running := running_attempt(record)) and running.replicas:
        for each in running.replicas:
            by_node[each.node].append(first.but(rank=each.rank))
    if not by_node:
        return []
    pool = (await jobs.pool_of(record.id)).name
    answers = await asyncio.gather(
        *(if_soon(read_current(jobs, pool, *each)) for each in list(by_node.items())[:_MOST_NODES_ASKED])
    )
    return sorted((use for answer in answers for use in answer or () if use), key=lambda use: use.rank)
