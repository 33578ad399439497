"""`ls`."""

from collections.abc import Callable

from mulligan.cli.render.terminal import print_columns, print_json, tell
from mulligan.cli.render.times import shown_duration, shown_moment
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.job_search import Listing, Selection
from mulligan.client.internal.jobs.packed_listings import jobs_and_indices
from mulligan.client.internal.views.listings import with_attempts
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.categories import INTERNAL
from mulligan.engine.words import shortened

_MOST_LISTED_ERROR_BYTES = 80


async def ls(selection: Selection, node: str | None, limit: int, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        found = []
        async for run, job in jobs_and_indices(jobs, selection, None if node else limit + 1):
            if node is not None:
                from mulligan.client.internal.views.usage import has_run_on

                if not await has_run_on(jobs, node, run, job):
                    continue
            found.append(job)
            if len(found) > limit:
                break
        listed = await with_attempts(jobs, found[:limit])
    if as_json:
        print_json({"jobs": listed})
    else:
        print_columns(listed, _JOB_COLUMNS)
    if len(found) > limit:
        tell(f"There are more than {limit}. Raise --limit, or narrow the list.")


def _last_failure(job: Listing) -> str:
    subcategory = job.last_subcategory or ("?" if job.last_category == INTERNAL else None)
    return "/".join(filter(None, (job.last_category, subcategory)))


_JOB_COLUMNS: dict[str, Callable[[Listing], object]] = {
    "ID": lambda job: job.id,
    "NAME": lambda job: job.name,
    "QUEUE": lambda job: job.queue,
    "SET": lambda job: job.job_set_id,
    "STATE": lambda job: job.state,
    "ATTEMPTS": lambda job: "array" if job.is_array else job.attempt_count,
    "LAST FAILURE": _last_failure,
    "SUBMITTED": lambda job: shown_moment(job.submitted_at),
    "NODE": lambda job: job.node,
    "TOOK": lambda job: shown_duration(
        round(job.seconds) if job.seconds and job.seconds >= 60 else job.seconds
    ),
    "BY": lambda job: user_of(job.submitted_by),
    "ERROR": lambda job: job.error and shortened(job.error, _MOST_LISTED_ERROR_BYTES),
}
