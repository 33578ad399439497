"""The jobs that a user names, by their ids or their set, and what acts on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

from mulligan.activities.tasks import for_each
from mulligan.client.internal.jobs import manual_retry
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.expired_jobs import ExpiredJobs, expired_jobs
from mulligan.client.internal.jobs.owners import require_own
from mulligan.client.internal.jobs.packed_changes import workflow_for
from mulligan.client.internal.jobs.selection import Selection, array_of
from mulligan.client.internal.jobs.set_runs import with_jobs_of_runs
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.errors import InputError, UnknownJobError
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.reports.failure_groups import cause_of, is_in_category
from mulligan.engine.retry.manual import Overrides


@dataclass(frozen=True)
class Targets:
    ids: list[str]
    job_set: str | None
    queue: str | None
    force: bool = False
    how_to_force: str = "--force"

    def __post_init__(self) -> None:
        if bool(self.ids) == bool(self.job_set) or (self.queue and not self.job_set):
            raise InputError("give either job ids, or a job set with --set (and --queue if you wish).")

    async def require_own(self, jobs: JobClient, ids: list[str]) -> None:
        # Reading each job of a large set is worth it only where the answer may be no.
        if not self.force and (self.ids or (await jobs.pool.config()).settings.protect_others_jobs):
            await require_own(jobs.pool.client, ids, self.how_to_force)

    async def resolve(self, jobs: JobClient, *, unfinished: bool, takes_indices: bool = False) -> list[str]:
        """Return the ids that the targets name. In a job set, an array stands for its jobs."""
        if self.ids:
            ids = await with_jobs_of_runs(jobs.pool.client, self.ids)
            await for_each(ids, jobs.require if takes_indices else jobs.require_made)
            return ids
        if not [each async for each in jobs.search.listings(Selection(self.queue, self.job_set), 1)]:
            raise UnknownJobError(
                f"there is no job set {self.job_set!r} in pool {jobs.pool.name}. See `mulligan ls`."
            )
        listed = [
            each
            async for each in jobs.search.listings(Selection(self.queue, self.job_set, unfinished=unfinished))
        ]
        arrays = {each.id for each in listed if each.is_array}
        return [
            each.id
            for each in sorted(listed, key=lambda each: each.submitted_at)
            if array_of(each) not in arrays
        ]

    async def resolve_unexpired(self, jobs: JobClient) -> list[str]:
        """Return the ids whose records are left. A set with none is known only if some did not succeed."""
        try:
            return await self.resolve(jobs, unfinished=False, takes_indices=True)
        except UnknownJobError:
            if not (await self.expired(jobs.pool, [])).unsuccessful:
                raise
        return []

    async def expired(self, pool: PoolClient, records: Sequence[Record]) -> ExpiredJobs:
        return await expired_jobs(pool, self.job_set, self.queue, records) if self.job_set else ExpiredJobs()


async def retry_targets(
    jobs: JobClient,
    targets: Targets,
    warn: Callable[[str], object],
    overrides: Overrides | None,
    send_inputs: manual_retry.SendInputs | None,
    *,
    category: str | None,
    like: str | None,
) -> list[str]:
    ids = await targets.resolve(jobs, unfinished=False)
    ids, queued = await _unsuccessful_in_set(jobs, targets) if targets.job_set else (ids, [])
    await targets.require_own(jobs, ids)
    ids = await _without_packed(jobs, ids) if targets.ids else ids
    only = await _only(jobs, category, like)
    return await manual_retry.retry(jobs, ids, warn, overrides, only, send_inputs, queued)


async def _without_packed(jobs: JobClient, ids: Sequence[str]) -> list[str]:
    """Leave out the indices that are in packs. One that has failed is a job, or is about to be."""

    async def is_a_job(job_id: str) -> bool:
        if not await jobs.pack_of(job_id):
            return True
        return (await jobs.one_job(job_id)).state is State.FAILED and bool(await workflow_for(jobs, job_id))

    return list(compress(ids, await for_each(ids, is_a_job)))


async def _unsuccessful_in_set(jobs: JobClient, targets: Targets) -> tuple[list[str], list[str]]:
    """List a set's jobs and arrays that may have failed, and those that are queued. The index lags."""
    listed = [each async for each in jobs.search.listings(Selection(targets.queue, targets.job_set))]
    arrays = {each.id for each in listed if each.is_array}
    whole = [
        each for each in sorted(listed, key=lambda each: each.submitted_at) if array_of(each) not in arrays
    ]
    others = [each.id for each in whole if each.state not in (State.SUCCEEDED, State.QUEUED)]
    return others, [each.id for each in whole if each.state is State.QUEUED]


async def _only(
    jobs: JobClient, category: str | None, like: str | None
) -> Callable[[JobRecord], bool] | None:
    if category is not None and like is not None:
        raise InputError("give either --category or --like.")
    if like is None:
        return None if category is None else lambda record: is_in_category(record, category)
    if (example := await jobs.one_job(like)).state is not State.FAILED:
        raise InputError(f"--like: {like} is {example.state}. Name a job that has failed.")
    cause = cause_of(example)
    return lambda record: cause_of(record) == cause
