"""Reads what jobs gave: their failures, and the records of an array's jobs."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from temporalio.client import WorkflowExecution

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Selection
from mulligan.engine import names
from mulligan.engine.errors import UnknownJobError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.model import BATCH_BYTES, first_batch, json_bytes
from mulligan.engine.spec.index_ranges import IndexRanges

_READ_TOGETHER = 24
_PAGE_SECONDS = 10.0
T = TypeVar("T")
# Up to this size an array's jobs are looked up one by one, since Temporal's index lags.
_MOST_LOOKED_UP = 1_000
MOST_FAILURES_READ = 5_000
_OTHERS_READ = 200


async def read_unexpired(ids: Iterable[str], read: Callable[[str], Awaitable[T]]) -> list[T]:
    """Read jobs that are known to have been made, skipping those that are past retention."""

    async def if_there(job_id: str) -> list[T]:
        try:
            return [await read(job_id)]
        except UnknownJobError:
            return []

    return [each for found in await for_each(ids, if_there) for each in found]


async def job_records(jobs: JobClient, job_id: str) -> list[JobRecord]:
    """Read an array's current records in index order, less any past retention. A job stands for itself."""
    record = await jobs.record(job_id)
    if isinstance(record, JobRecord):
        return [record]
    read = await _index_reader(jobs, record)
    positions = dict(zip(record.job_ids(range(record.size)), range(record.size), strict=True))
    return await read_unexpired(positions, lambda each: read(positions[each]))


async def page_of_records(jobs: JobClient, job_id: str, first: int) -> tuple[list[JobRecord], int]:
    """Return as many of `job_records` from `first` on as fit one payload, and how many there are in all."""
    record = await jobs.record(job_id)
    if isinstance(record, JobRecord):
        return [record], 1
    read, stop_at = await _index_reader(jobs, record), time.monotonic() + _PAGE_SECONDS
    page, size = list[JobRecord](), 0
    for start in range(first, record.size, _READ_TOGETHER):
        page += (more := await for_each(range(start, min(start + _READ_TOGETHER, record.size)), read))
        size += json_bytes(more)
        if size > BATCH_BYTES or time.monotonic() > stop_at:
            break
    return first_batch(page, len(page)), record.size


async def _index_reader(jobs: JobClient, array: ArrayRecord) -> Callable[[int], Awaitable[JobRecord]]:
    envelope = await envelope_of(jobs.pool.client, array.id)

    async def read(position: int) -> JobRecord:
        if position < array.started:
            return await jobs.one_job(array.job_id(position))
        return unmade_record(array, envelope, array.index_ranges[position])

    return read


def unmade_record(array: ArrayRecord, envelope: Envelope, index: int) -> JobRecord:
    """Make the record of an index that its array has not come to, and if it has ended never will."""
    job_id, submitted_at = names.index_id(array.id, index), array.submitted_at.timestamp()
    unmade = first_record(job_id, envelope.but(index=index), submitted_at)
    unmade = unmade.but(job_set_id=array.job_set_id, priority=array.priority)
    if not array.state.is_final:
        return unmade
    message = array.message if array.reason else None
    return unmade.but(state=State.CANCELLED, reason=array.reason, message=message)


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
