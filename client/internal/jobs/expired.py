"""Jobs that are past the namespace's retention, while their array or their set is not."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.errors import UnknownJobError

T = TypeVar("T")


async def read_unexpired(ids: Iterable[str], read: Callable[[str], Awaitable[T]]) -> list[T]:
    """Read jobs that are known to have been made, skipping those that are past retention."""

    async def if_there(job_id: str) -> list[T]:
        try:
            return [await read(job_id)]
        except UnknownJobError:
            return []

    return [each for found in await for_each(ids, if_there) for each in found]


async def expired_failures(
    pool: PoolClient, job_set: str, queue: str | None, known: Collection[str]
) -> list[str]:
    """List a set's forgotten jobs that did not succeed, from the pool. A known array answers for its own."""
    unknown = [
        job
        for job in await pool.unsuccessful_jobs(job_set, queue, time.time())
        if job not in known and (names.split_index_id(job) or (job,))[0] not in known
    ]
    found = await for_each(unknown, lambda job: rpc.describe(pool.client, job))
    return [job for job, run in zip(unknown, found, strict=True) if not run]
