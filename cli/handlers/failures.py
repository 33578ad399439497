"""The commands `failures` and `retry`."""

from collections.abc import Callable
from functools import partial

from mulligan.activities.tasks import for_each
from mulligan.cli.args import flags
from mulligan.cli.failure_report import FailureReport
from mulligan.cli.handlers.jobs import Targets
from mulligan.cli.render.terminal import print_json, say, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs import manual_retry
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.new_inputs import send_new_inputs
from mulligan.client.internal.jobs.results import MOST_FAILURES_READ, read_unexpired
from mulligan.client.internal.jobs.selection import Selection, array_of
from mulligan.engine.errors import InputError
from mulligan.engine.job.dependencies import RESUMABLE
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import moment
from mulligan.engine.reports import job_text
from mulligan.engine.reports.failure_groups import cause_of, is_in_category
from mulligan.engine.retry.manual import Overrides
from mulligan.engine.words import first_few


async def recent_failures(
    job_set: str | None, queue: str | None, since: str, pool: str, *, as_json: bool
) -> None:
    start = flags.since(since)
    async with pool_named(pool) as client:
        jobs, selection = JobClient(client), Selection(queue, job_set, state=State.FAILED, active_since=start)
        listed = [each async for each in jobs.search.listings(selection, MOST_FAILURES_READ)]
        ids = dict.fromkeys(array_of(each) or each.id for each in reversed(listed))
        report = await FailureReport.of(jobs, await read_unexpired(ids, jobs.record), start)
    if as_json:
        print_json(report.as_json())
    else:
        say("\n".join(report.lines()) if report.failed else "No job has failed.")
    tell(f"That is since {moment(start).astimezone():%Y-%m-%d %H:%M}, in pool {pool}.")
    if len(listed) == MOST_FAILURES_READ:
        warn(f"only the latest {MOST_FAILURES_READ:,} were read. Narrow it with --since, --queue or --set.")


async def failures(targets: Targets, since: str | None, pool: str, *, as_json: bool) -> None:
    start = None if since is None else flags.since(since)
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        records = await for_each(await targets.resolve_unexpired(jobs), jobs.record)
        report, expired = await FailureReport.of(jobs, records, start), await targets.expired(client, records)
    if as_json:
        print_json(report.as_json())
    elif report.failed or not expired.unsuccessful:
        say("\n".join(report.lines()) if report.failed else "No job has failed.")
    if expired.unsuccessful:
        tell(f"Did not succeed, and past the namespace's retention: {first_few(expired.unsuccessful)}.")
    if expired.doubt:
        warn(expired.doubt)
    if not report.groups and (stranded := [each for each in records if each.reason in RESUMABLE]):
        tell(f"{stranded[0].id}: {job_text.ending(stranded[0])} `mulligan failures` lists what failed.")
    if not all(each.state.is_final for each in records):
        tell("Not all jobs have ended. `mulligan wait` waits for them.")


async def retry(
    targets: Targets,
    overrides: Overrides | None,
    category: str | None,
    like: str | None,
    pool: str,
    *,
    as_json: bool,
    same_inputs: bool,
) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=False)
        ids, queued = await _unsuccessful_in_set(jobs, targets) if targets.job_set else (ids, [])
        await targets.require_own(jobs, ids)
        send = (
            None if same_inputs else partial(send_new_inputs, client, tell=tell, how_to_keep="--same-inputs")
        )
        retried = await manual_retry.retry(
            jobs, ids, warn, overrides, await _only(jobs, category, like), send, queued
        )
    if as_json:
        print_json({"retried": retried})
    elif retried:
        say("\n".join(f"{job} retried" for job in retried))
    if not retried and (category or like):
        tell("No job has failed in that way. `mulligan failures` lists the causes.")
    elif not retried:
        tell("Only failed jobs are retried, and there were none.")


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
