"""Finds the failed jobs among jobs and arrays."""

from collections.abc import Sequence

from temporalio.client import WorkflowExecution

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import job_records, read_unexpired
from mulligan.client.internal.jobs.selection import Selection
from mulligan.engine import names
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.spec.index_ranges import IndexRanges

# Up to this size an array's jobs are looked up one by one, since Temporal's index lags.
_MOST_LOOKED_UP = 1_000
MOST_FAILURES_READ = 5_000
_OTHERS_READ = 200


async def failed_members(jobs: JobClient, array: str, indices: IndexRanges) -> list[str]:
    """List an array's failed jobs, in index order."""
    if len(indices) > _MOST_LOOKED_UP:
        search = JobClient(await jobs.pool_of(array)).search
        listed = [each.id async for each in search.listings(Selection(state=State.FAILED, array=array))]
        return [names.index_id(*parts) for parts in sorted(filter(None, map(names.split_index_id, listed)))]

    async def look_up(index: int) -> WorkflowExecution | None:
        return await rpc.describe(jobs.pool.client, names.index_id(array, index))

    found = filter(None, await for_each(indices, look_up))
    return [
        each.id
        for each in found
        if each.workflow_type == names.JOB_WORKFLOW and search_attributes.state_of(each) is State.FAILED
    ]


async def with_members(jobs: JobClient, records: Sequence[Record]) -> list[JobRecord]:
    """Replace each array that has failed jobs by them, and by enough of its others to compare them with."""
    found: list[JobRecord] = []
    for record in records:
        if isinstance(record, JobRecord):
            found.append(record)
        elif record.failed:
            found += await _members(jobs, record)
    return list({each.id: each for each in found}.values())


async def _members(jobs: JobClient, array: ArrayRecord) -> list[JobRecord]:
    if array.size <= _MOST_LOOKED_UP:
        return await job_records(jobs, array.id)
    failed = (await failed_members(jobs, array.id, array.index_ranges))[:MOST_FAILURES_READ]
    # An odd step, so that it does not keep to one value of a matrix's last axis.
    spread = range(0, array.started, array.started // _OTHERS_READ | 1)
    return await read_unexpired(dict.fromkeys([*failed, *array.job_ids(spread)]), jobs.one_job)
