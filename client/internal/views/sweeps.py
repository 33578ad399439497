"""Reads the jobs of an array or a set again and again. Temporal's index says which records have changed."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from temporalio.client import WorkflowExecution

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import unmade_record
from mulligan.client.internal.jobs.selection import Listing, Selection, array_of
from mulligan.engine import names
from mulligan.engine.errors import InputError, UnknownJobError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.state import State

_Runs = list[tuple[WorkflowExecution, Listing]]


class _Read(NamedTuple):
    # The job's line in the index when it was read, or its pack's.
    listing: Listing | None
    # None if the job is past retention.
    record: JobRecord | None


@dataclass(frozen=True)
class Sweep:
    """The jobs of an array or a set, in order. One that has yet to run has only its names and parameters."""

    arrays: list[ArrayRecord]
    jobs: list[JobRecord]
    # How many are left out because they are past retention, and whether any are because of a limit.
    expired: int
    is_cut: bool
    _reads: Mapping[str, _Read] = field(default_factory=dict, repr=False, compare=False)


class _Member(NamedTuple):
    id: str
    listing: Listing | None
    # Set where that tells all that there is to know, so that no control worker need be asked.
    record: JobRecord | None = None


async def read_array(jobs: JobClient, array_id: str, earlier: Sweep | None, most: int | None) -> Sweep:
    if not isinstance(array := await jobs.record(array_id), ArrayRecord):
        raise InputError(f"{array_id} is one job, and no array.")
    runs: _Runs = []
    # A first look at a few jobs must not take as long as listing all of them.
    if earlier or not most or most >= array.size:
        search = JobClient(await jobs.pool_of(array_id)).search
        runs = [each async for each in search.runs(Selection(array=array_id))]
    members = _members_of(array, await envelope_of(jobs.pool.client, array_id), [job for _, job in runs])
    return await _read(jobs, [array], members, runs, earlier, most)


async def read_set(jobs: JobClient, job_set: str, earlier: Sweep | None, most: int | None) -> Sweep:
    first_few = most + 1 if most and not earlier else None
    selection = Selection(job_set=job_set, whole_arrays=bool(first_few))
    runs = [each async for each in jobs.search.runs(selection, first_few)]
    if not (listed := [job for _, job in runs]):
        raise UnknownJobError(f"there is no job set {job_set!r} in pool {jobs.pool.name}. See `mulligan ls`.")
    by_array: dict[str | None, list[Listing]] = {each.id: [] for each in listed if each.is_array}
    whole: list[Listing] = []
    for each in listed:
        by_array.get(array_of(each), whole).append(each)
    arrays: list[ArrayRecord] = []
    members: list[Iterable[_Member]] = []
    for each in sorted(whole, key=lambda each: (each.submitted_at, each.name or "", each.id)):
        if each.is_array and isinstance(array := await jobs.record(each.id), ArrayRecord):
            arrays.append(array)
            envelope = await envelope_of(jobs.pool.client, each.id)
            members.append(_members_of(array, envelope, by_array[each.id]))
        elif not names.is_pack_id(each.id):
            members.append([_Member(each.id, each, _from_listing(each))])
    return await _read(jobs, arrays, (each for group in members for each in group), runs, earlier, most)


def _has_not_run(job: Listing) -> bool:
    return job.state is State.QUEUED and not job.attempt_count


def _from_listing(job: Listing) -> JobRecord | None:
    if not (_has_not_run(job) and job.name and job.queue and job.job_set_id):
        return None
    return JobRecord(
        id=job.id,
        name=job.name,
        queue=job.queue,
        job_set_id=job.job_set_id,
        submitted_at=job.submitted_at,
        submitted_by=job.submitted_by,
    )


def _members_of(array: ArrayRecord, envelope: Envelope, listed: Sequence[Listing]) -> Iterator[_Member]:
    own = {each.id: each for each in listed}
    packs = {int(each.id.rpartition("-")[2]): each for each in listed if names.is_pack_id(each.id)}
    firsts = sorted(packs)
    for position, index in enumerate(array.index_ranges):
        job_id, before = names.index_id(array.id, index), bisect_right(firsts, position)
        listing = own.get(job_id)
        pack = packs[firsts[before - 1]] if before and not listing else None
        if (listing and _has_not_run(listing)) or (not listing and position >= array.started):
            record = unmade_record(array, envelope, index)
            yield _Member(job_id, listing, record.but(state=State.QUEUED) if listing else record)
        elif pack and _has_not_run(pack):
            record = unmade_record(array, envelope, index).but(state=pack.state, waits_for="pack")
            yield _Member(job_id, pack, record)
        else:
            yield _Member(job_id, listing or pack)


async def _read(
    jobs: JobClient,
    arrays: list[ArrayRecord],
    members: Iterable[_Member],
    runs: _Runs,
    earlier: Sweep | None,
    most: int | None,
) -> Sweep:
    known, run_of = earlier._reads if earlier else {}, {run.id: run for run, _ in runs}

    async def read(member: _Member) -> _Read:
        if member.record:
            return _Read(None, member.record)
        if (before := known.get(member.id)) and _still_holds(before, member.listing):
            return before
        try:
            run = run_of.get(member.id)
            return _Read(member.listing, await (jobs.record_of_run(run) if run else jobs.one_job(member.id)))
        except UnknownJobError:
            return _Read(member.listing, None)

    chosen = list(islice(members, most + 1 if most else None))
    reads = dict(zip((each.id for each in chosen), await for_each(chosen[:most], read), strict=False))
    records = [each.record for each in reads.values() if each.record]
    return Sweep(arrays, records, len(reads) - len(records), len(chosen) > len(reads), reads)


def _still_holds(before: _Read, listing: Listing | None) -> bool:
    """Whether a record is as current as the index. Either may have been a moment ahead of the other."""
    is_packed = before.listing and before.record and before.listing.id != before.record.id
    if is_packed and before.record and before.record.state is State.SUCCEEDED:
        return True
    if before.listing != listing:
        return False
    if not before.record:
        return True
    if listing and listing.id == before.record.id:
        return listing.state is before.record.state
    return before.record.state.is_final
