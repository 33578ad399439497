"""Asks the pool about the jobs of a set that Temporal has forgotten."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError
from mulligan.engine.job.record import Record
from mulligan.engine.job.set_standing import standing_message
from mulligan.engine.job.state import State


class ExpiredJobs(NamedTuple):
    # Those that did not succeed.
    unsuccessful: Sequence[str] = ()
    # Why there may be more.
    doubt: str | None = None


async def expired_jobs(
    pool: PoolClient, job_set: str, queue: str | None, records: Sequence[Record]
) -> ExpiredJobs:
    """Find the failures that a set's records lack. Tell the pool of any among them that it had missed."""
    try:
        if not await pool.has_worker():
            raise UnavailableError(f"Start one with `mulligan worker --pool {pool.name}`.")
        doubts = await pool.doubts_about_set(job_set, queue)
    except UnavailableError as error:
        return ExpiredJobs(
            doubt=f"no control worker could say whether the set has failures that are past retention. {error}"
        )
    noted, known = dict.fromkeys(doubts.jobs), {each.id for each in records}
    if not doubts.forgotten_since:
        missed = (
            each for each in records if each.state in (State.FAILED, State.CANCELLED) and each.id not in noted
        )
        with logging_failures("Could not tell the pool of the set's failures", RPCError):
            await rpc.tell_pool(pool.client, pool.name, map(standing_message, missed))
    # A known array answers for its own jobs.
    unknown = [
        job for job in noted if job not in known and (names.split_index_id(job) or (job,))[0] not in known
    ]
    found = await for_each(unknown, lambda job: rpc.describe(pool.client, job))
    expired = [job for job, run in zip(unknown, found, strict=True) if not run]
    if doubts.forgotten_since and doubts.forgotten_since < time.time() - await _retention_seconds(pool):
        return ExpiredJobs(
            expired,
            "the set is past retention in part, and the pool had no room to remember how its jobs ended.",
        )
    return ExpiredJobs(expired)


async def _retention_seconds(pool: PoolClient) -> int:
    request = DescribeNamespaceRequest(namespace=pool.client.namespace)
    namespace = await pool.client.workflow_service.describe_namespace(request)
    return namespace.config.workflow_execution_retention_ttl.seconds
