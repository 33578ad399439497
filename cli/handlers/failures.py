"""The commands `failures` and `retry`."""

from functools import partial

from mulligan.activities.tasks import for_each
from mulligan.cli.args import flags
from mulligan.cli.failure_report import FailureReport
from mulligan.cli.render.terminal import print_json, say, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.new_inputs import send_new_inputs
from mulligan.client.internal.jobs.results import MOST_FAILURES_READ, read_unexpired
from mulligan.client.internal.jobs.selection import Selection, array_of
from mulligan.client.internal.jobs.targets import Targets, retry_targets
from mulligan.engine.job.dependencies import RESUMABLE
from mulligan.engine.job.state import State
from mulligan.engine.model import moment
from mulligan.engine.reports import job_text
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
        send = (
            None if same_inputs else partial(send_new_inputs, client, tell=tell, how_to_keep="--same-inputs")
        )
        retried = await retry_targets(jobs, targets, warn, overrides, send, category=category, like=like)
    if as_json:
        print_json({"retried": retried})
    elif retried:
        say("\n".join(f"{job} retried" for job in retried))
    if not retried and (category or like):
        tell("No job has failed in that way. `mulligan failures` lists the causes.")
    elif not retried:
        tell("Only failed jobs are retried, and there were none.")
