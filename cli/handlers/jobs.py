"""The commands that act on jobs: `wait`, `cancel`, `reprioritize`, `extend` and `requeue`."""

from mulligan.activities.tasks import for_each
from mulligan.cli.args import command_job
from mulligan.cli.job_reporter import JobReporter, conclude
from mulligan.cli.render.terminal import print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.set_runs import with_jobs_of_runs
from mulligan.client.internal.jobs.targets import Targets
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.words import count


async def wait(targets: Targets, pool: str, *, as_json: bool) -> int:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        records = await JobReporter(jobs).all(await targets.resolve_unexpired(jobs))
        expired = await targets.expired(client, records)
        status = await conclude(jobs, records, as_json=as_json, expired=expired.unsuccessful)
    if expired.doubt and not status:
        raise UnavailableError(expired.doubt)
    return status


async def cancel(targets: Targets, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        await for_each(await with_jobs_of_runs(client.client, targets.ids), jobs.require_cancellable)
        ids = await targets.resolve(jobs, unfinished=True, takes_indices=True)
        await targets.require_own(jobs, ids)
        if targets.job_set:
            await jobs.cancel_set(targets.job_set, targets.queue, ids)
        # The pool may have ended a set's waiting jobs before we came to them.
        were_open = [True] * len(ids) if targets.job_set else await jobs.cancel(ids)
    _report("cancelled", ids, were_open, as_json=as_json)


async def reprioritize(targets: Targets, priority: float, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=True)
        await targets.require_own(jobs, ids)
        _report("reprioritized", ids, await jobs.reprioritize(ids, priority), as_json=as_json)


async def extend(targets: Targets, time_limit: str, pool: str, *, as_json: bool) -> None:
    [(spec, _)] = command_job.bundle_of(["true"], {"timeLimit": time_limit}).jobs
    if not spec.time_limit:
        raise InputError("--time-limit: give a duration, such as 90s, 1h30m or 2d.")
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        await targets.require_own(jobs, ids := await targets.resolve(jobs, unfinished=True))
        _report("extended", ids, await jobs.set_time_limit(ids, spec.time_limit), as_json=as_json)


async def requeue(targets: Targets, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        await targets.require_own(jobs, ids := await targets.resolve(jobs, unfinished=True))
        requeued = await jobs.requeue(ids)
    if as_json:
        print_json({"requeued": requeued})
    elif requeued:
        say("\n".join(f"{job} requeued" for job in requeued))
    if not requeued:
        tell("Only running jobs are requeued, and there were none. `mulligan retry` runs failed ones again.")


def _report(verb: str, ids: list[str], were_open: list[bool], *, as_json: bool) -> None:
    reached = [job for job, was_open in zip(ids, were_open, strict=True) if was_open]
    if as_json:
        print_json({verb: reached})
    elif reached:
        say("\n".join(f"{job} {verb}" for job in reached))
    if ended := len(ids) - len(reached):
        tell(f"{count(ended, 'job')} had already ended.")
    elif not ids:
        tell("Every job of the set had already ended.")
