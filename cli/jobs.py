"""The commands that act on jobs: `submit`, `wait`, `cancel` and `reprioritize`."""

from dataclasses import dataclass

from mulligan.activities import calls
from mulligan.cli import inputs
from mulligan.cli.following import Follower, conclude
from mulligan.cli.running import in_callers_directory
from mulligan.cli.session import pool_named
from mulligan.cli.terminal import print_json, say, tell, warn
from mulligan.client import _retry
from mulligan.client._connect import configured_server
from mulligan.client._jobs import JobClient, Selection, prepare
from mulligan.engine.errors import InputError
from mulligan.engine.job.state import State
from mulligan.engine.words import count


@dataclass(frozen=True)
class Targets:
    ids: list[str]
    job_set: str | None
    queue: str | None

    def __post_init__(self) -> None:
        if bool(self.ids) == bool(self.job_set) or (self.queue and not self.job_set):
            raise InputError("give either job ids, or a job set with --set (and --queue if you wish).")

    async def resolve(self, jobs: JobClient, *, unfinished: bool) -> list[str]:
        """An array stands for its jobs."""
        if self.ids:
            await calls.for_each(self.ids, jobs.find)
            return list(dict.fromkeys(self.ids))
        if not [each async for each in jobs.listings(Selection(self.queue, self.job_set), 1)]:
            raise InputError(
                f"there is no job set {self.job_set!r} in pool {jobs.pool.name}. See `mulligan ls`."
            )
        listed = [
            each async for each in jobs.listings(Selection(self.queue, self.job_set, unfinished=unfinished))
        ]
        arrays = {each.id for each in listed if each.is_array}
        return [
            each.id
            for each in sorted(listed, key=lambda each: each.submitted_at)
            if each.id.rpartition(".")[0] not in arrays
        ]


async def submit(files: list[str], pool: str, *, as_json: bool) -> None:
    bundle = inputs.read(files, jobs=True)
    inputs.require_jobs(bundle, files)
    on_fleet = configured_server() is not None
    submissions = prepare(pool, [spec if on_fleet else in_callers_directory(spec) for spec, _ in bundle.jobs])
    async with pool_named(pool) as client:
        bundle.check_jobs(await client.config())
        jobs = JobClient(client)
        created = await jobs.submit(submissions)
        await jobs.until_listed([each.id for each in submissions])
        if not await client.has_worker():
            warn(
                f"pool {pool} has no control worker, "
                f"so the jobs will wait for `mulligan worker --pool {pool}`."
            )
    if as_json:
        entries = [
            {
                "id": job_id,
                "name": each.spec.name,
                "queue": each.spec.queue,
                "jobSetId": each.spec.job_set_id,
                "created": is_new,
            }
            for (job_id, each), is_new in zip(submissions, created, strict=True)
        ]
        print_json({"jobs": entries})
    else:
        say("\n".join(each.id for each in submissions))
    job_sets = dict.fromkeys(
        str(each.envelope.spec.job_set_id)
        for each, is_new in zip(submissions, created, strict=True)
        if is_new
    )
    if job_sets:
        tell(f"Submitted {count(sum(created), 'job')} in job set {', '.join(job_sets)}.")
    if known := created.count(False):
        tell(f"{count(known, 'job')} had been submitted before, with the same clientId.")


async def wait(targets: Targets, pool: str, *, as_json: bool) -> int:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        records = await Follower(jobs).all(
            await targets.resolve(jobs, unfinished=False), with_indices=as_json
        )
        return await conclude(jobs, records, as_json=as_json)


async def cancel(targets: Targets, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=True)
        if targets.job_set:
            await jobs.cancel_waiting(targets.job_set, targets.queue)
        were_open = await jobs.cancel(ids)
    # The pool may have ended a set's waiting jobs before we came to them.
    _report("cancelled", ids, [True] * len(ids) if targets.job_set else were_open, as_json=as_json)


async def reprioritize(targets: Targets, priority: float, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=True)
        _report("reprioritized", ids, await jobs.reprioritize(ids, priority), as_json=as_json)


async def retry(targets: Targets, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=False)
        if targets.job_set:
            ids = [
                each.id
                async for each in jobs.listings(Selection(targets.queue, targets.job_set, state=State.FAILED))
                if not each.is_array
            ]
        retried = await _retry.retry(jobs, ids)
    if as_json:
        print_json({"retried": retried})
    elif retried:
        say("\n".join(f"{job} retried" for job in retried))
    if not retried:
        tell("Only failed jobs are retried, and there were none.")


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
