"""The async client. Its public names are permanent.

A method imports what few programs need, since `sbatch` and its kin load this module at every call.
"""

import asyncio
import codecs
import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Self, get_args

from temporalio.client import Client as TemporalClient

from mulligan.activities.tasks import for_each
from mulligan.client.internal.files.schedule_checks import note_unknown_zones
from mulligan.client.internal.files.yaml_files import Source, gather_files
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import change_config, require_own
from mulligan.client.internal.jobs.packed_listings import jobs_and_indices
from mulligan.client.internal.jobs.results import job_records, with_members
from mulligan.client.internal.jobs.selection import Listing, Selection
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.client.internal.pool.client import PoolClient, pool_name, raise_all_errors
from mulligan.client.internal.pool.connection import connect, connect_to, plain_errors, with_our_converter
from mulligan.client.internal.pool.list_rate import ListRateLimit
from mulligan.client.internal.submit import schedules
from mulligan.client.internal.submit.submitter import Submitter, unscheduled
from mulligan.client.internal.views.listings import with_attempts
from mulligan.client.internal.views.overview import OverviewReader, TopView
from mulligan.client.internal.views.sweeps import Sweep, read_array, read_set
from mulligan.engine import names
from mulligan.engine.attempt.use_curve import UseCurve
from mulligan.engine.documents.bundle import Bundle, from_fields
from mulligan.engine.documents.python_job import Job, Time, as_written, seconds_in, spec_of
from mulligan.engine.errors import InputError, WaitTimeoutError
from mulligan.engine.job.record import ArrayRecord, JobFailedError, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.pilots.status import GroupStatus
from mulligan.engine.pool.layout import PoolLayout, layout_of
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.reports import job_text
from mulligan.engine.reports.accounts import UsageGrouping, UsageReport
from mulligan.engine.reports.events import Event, EventReader
from mulligan.engine.reports.spec_details import JobDetails
from mulligan.engine.reports.why import Explanation
from mulligan.engine.spec.job import JobSpec, SetTerms
from mulligan.engine.spec.source import Origin
from mulligan.engine.words import count

log = logging.getLogger("mulligan.client")

_MOST_CAUSES = 5
_HOW_TO_FORCE = "force=True"


class Client:
    """A client of one pool. Every error that it raises is a `MulliganError`."""

    def __init__(
        self, temporal: TemporalClient, *, pool: str | None = None, list_rate: int | None = None
    ) -> None:
        """Share the connection of a Temporal client, and leave that client as it is.

        With `list_rate`, it makes at most that many list calls in any second.
        """
        self._temporal = temporal
        limits = [] if list_rate is None else [ListRateLimit(_whole("list_rate", list_rate))]
        self._pool = PoolClient(with_our_converter(temporal, *limits), pool_name(pool))
        self._jobs = JobClient(self._pool)
        self._overviews = OverviewReader(self._jobs)
        self._watcher = Watcher(self._jobs, log.warning)

    @classmethod
    async def connect(
        cls, *, pool: str | None = None, address: str | None = None, list_rate: int | None = None
    ) -> Self:
        """Connect to `address`, else to the server that is configured, else to the embedded stack."""
        client = cls(
            await (connect_to({"target_host": address}) if address else connect()),
            pool=pool,
            list_rate=list_rate,
        )
        with plain_errors(client.temporal):
            await client._pool.check_release()
        return client

    @property
    def temporal(self) -> TemporalClient:
        """The Temporal client, for your own workers and workflows."""
        return self._temporal

    async def ui_url(self, job_id: str | None = None) -> str:
        """Return the address of Temporal's UI, or of a job in it, as `mulligan ui` does."""
        from mulligan.client.internal.views.temporal_ui import ui_url

        with plain_errors(self._temporal):
            return await ui_url(self._jobs, job_id)

    async def apply(self, *sources: Source) -> None:
        """Apply settings, queues, policies and categories, from files or mappings: all, or none."""
        bundle = await self._read(sources, applies=True)
        if not bundle.change.documents:
            raise InputError(
                "there is nothing to apply. Give Settings, a Queue, a RetryPolicy or ErrorCategories."
            )
        await self._apply(bundle)

    async def submit(self, job: Job) -> str:
        """Submit a job, and return its id once the job is durable."""
        return (await self.submit_many([job]))[0]

    async def submit_many(
        self, jobs: Iterable[Job], *, max_failures: int | None = None, schedule: str | None = None
    ) -> list[str]:
        """Submit jobs as one set: all, or none if one is wrong. They may name each other in `after`.

        The two options mean what they do beside `jobs:` in a file.
        """
        terms = from_fields(SetTerms, {"maxFailures": max_failures, "schedule": schedule})
        written = [
            (
                spec_of(job).but(set_terms=None if terms == SetTerms() else terms),
                Origin(path=("jobs", position)),
            )
            for position, job in enumerate(jobs)
        ]
        bundle = Bundle(jobs=written)
        bundle.note_broken_links()
        note_unknown_zones(bundle)
        return await self._submit(bundle)

    async def submit_file(self, path: str | os.PathLike[str]) -> list[str]:
        """Submit the jobs in a file. Its configuration is for `apply`."""
        if not (bundle := await self._read([path], applies=False)).jobs:
            raise InputError(f"{os.fspath(path)}: there are no jobs. List them under `jobs:`.")
        return await self._submit(bundle)

    async def run(self, job: Job) -> Record:
        """Submit a job and wait. Raise `JobFailedError`, with the record, unless the job succeeds."""
        from mulligan.engine.reports.failure_groups import failure_groups

        record = await self.wait(await self.submit(unscheduled(job)))
        if isinstance(record, ArrayRecord) and record.failed:
            with plain_errors(self._temporal):
                groups = failure_groups(await with_members(self._jobs, [record]))
            causes = (f"{count(len(each.jobs), 'job')}: {each.description}" for each in groups[:_MOST_CAUSES])
            raise JobFailedError("\n".join([f"{record.id}: {job_text.ending(record)}", *causes]), record)
        return job_text.if_succeeded(record)

    async def get(self, job_id: str) -> Record:
        """Return the record of a job or an array as it is now."""
        with plain_errors(self._temporal):
            return await self._jobs.record(job_id)

    async def wait(self, job_id: str, *, timeout: Time | None = None) -> Record:
        """Wait for a job, through any outage, and return its final record, whatever its state."""
        seconds = None if timeout is None else seconds_in("timeout", timeout)
        try:
            async with asyncio.timeout(seconds):
                with plain_errors(self._temporal):
                    return await self._watcher.wait(job_id)
        except TimeoutError:
            raise WaitTimeoutError(
                f"job {job_id} has not ended after {seconds} seconds. It goes on."
            ) from None

    async def wait_many(self, job_ids: Iterable[str], *, timeout: Time | None = None) -> list[Record]:
        """Wait for jobs, and return their final records in order. The timeout is for all together."""
        if isinstance(job_ids, str):
            raise InputError("give a list of ids. For one job, use `wait`.")
        ids, seconds = list(job_ids), None if timeout is None else seconds_in("timeout", timeout)
        try:
            async with asyncio.timeout(seconds):
                with plain_errors(self._temporal):
                    # A wrong id must not wait its turn behind long jobs.
                    await for_each(
                        ids, lambda each: self._watcher.patiently(lambda: self._jobs.require(each))
                    )
                    return await self._watcher.wait_many(ids)
        except TimeoutError:
            raise WaitTimeoutError(f"not all jobs have ended after {seconds} seconds. They go on.") from None

    async def results(self, job_id: str) -> list[JobRecord]:
        """Return the current records of an array's jobs, in index order. A job stands for itself."""
        with plain_errors(self._temporal):
            return await job_records(self._jobs, job_id)

    async def sweep(
        self,
        job_id: str | None = None,
        *,
        job_set_id: str | None = None,
        earlier: Sweep | None = None,
        limit: int | None = None,
    ) -> Sweep:
        """Read the jobs of an array or a set, or only `limit` of them. Given `earlier`, read what changed."""
        if (job_id is None) == (job_set_id is None):
            raise InputError("give either an array's id or job_set_id.")
        most = None if limit is None else _whole("limit", limit)
        with plain_errors(self._temporal):
            if job_id is None:
                return await read_set(self._jobs, str(job_set_id), earlier, most)
            return await read_array(self._jobs, job_id, earlier, most)

    async def output_sizes(self, job_id: str) -> dict[str, int]:
        """Return the path and size of each file among a job's outputs."""
        from mulligan.client.internal.jobs.outputs import output_files

        with plain_errors(self._temporal):
            record, pool = await self._jobs.one_job(job_id), await self._jobs.pool_of(job_id)
        return {each.path: each.size for each in await output_files(pool, record)}

    async def read_output(self, job_id: str, path: str) -> AsyncIterator[bytes]:
        """Yield one file of a job's outputs, in pieces. A damaged one raises before its last piece."""
        from mulligan.client.internal.jobs.outputs import read_output

        with plain_errors(self._temporal):
            record, pool = await self._jobs.one_job(job_id), await self._jobs.pool_of(job_id)
        async for piece in read_output(pool, record, path):
            yield piece

    async def fetch(self, job_id: str, to: str | os.PathLike[str]) -> list[Path]:
        """Write a job's outputs into the folder, and return the files. An array's go in `to/INDEX`."""
        from mulligan.client.internal.jobs.outputs import fetch_outputs

        files: list[Path] = []
        with plain_errors(self._temporal):
            records, pool = await job_records(self._jobs, job_id), await self._jobs.pool_of(job_id)
        if not any(each.outputs or each.state.is_final for each in records):
            raise InputError(f"{job_id} has no outputs yet. Wait for it first.")
        for record in records:
            if record.outputs:
                folder = Path(to) if record.id == job_id else Path(to, str(record.index))
                delivery = await fetch_outputs(pool, record, folder, log.warning)
                files += (folder / name for name in delivery.files)
        return files

    async def list_jobs(
        self,
        *,
        queue: str | None = None,
        job_set_id: str | None = None,
        name: str | None = None,
        state: State | str | None = None,
        limit: int | None = None,
        unfinished: bool = False,
        brief: bool = False,
        since: Time | datetime | None = None,
        user: str | None = None,
        waiting: bool = False,
        whole_arrays: bool = False,
    ) -> list[Listing]:
        """List jobs: the unfinished first, then the latest. The list may lag a moment behind.

        A brief list takes one call for a thousand jobs, and lacks what only their records have.
        `since` leaves out the jobs that ended before a moment, or longer ago than a while.
        With `whole_arrays`, an array stands for its jobs.
        """
        limit = None if limit is None else _whole("limit", limit)
        selection = Selection(
            queue,
            job_set_id,
            name,
            None if state is None else _state_named(state),
            unfinished,
            active_since=None if since is None else _start_of(since),
            user=user,
            waiting=waiting,
            whole_arrays=whole_arrays,
        )
        with plain_errors(self._temporal):
            listed = []
            async for _, job in jobs_and_indices(self._jobs, selection, limit):
                listed.append(job)
                if len(listed) == limit:
                    break
            return listed if brief else await with_attempts(self._jobs, listed)

    async def layout(self) -> PoolLayout:
        """Return the pool's queues and nodes, for a program that fits its jobs to them."""
        with plain_errors(self._temporal):
            return layout_of(await self._pool.config(), await self._pool.nodes_and_groups())

    async def why(self, job_id: str) -> Explanation:
        """Say why a job waits, as `mulligan why` does."""
        from mulligan.client.internal.views.job_details import explain_job

        with plain_errors(self._temporal):
            return await explain_job(self._jobs, job_id)

    async def show(self, job_id: str, *, with_use: bool = True) -> JobDetails:
        """Return a job's record with what it runs and uses, as `mulligan show` does."""
        from mulligan.client.internal.views.job_details import job_details

        with plain_errors(self._temporal):
            return await job_details(self._jobs, job_id, with_use=with_use)

    async def top(self) -> TopView:
        """Return the queues, nodes, running jobs and latest retry decisions, as `mulligan top` does."""
        with plain_errors(self._temporal):
            return await self._overviews.read()

    async def nodes(self) -> list[NodeStatus]:
        """List the nodes and what is in use on them, as `mulligan nodes` does."""
        with plain_errors(self._temporal):
            return await self._pool.nodes()

    async def groups(self) -> list[GroupStatus]:
        """List the groups and their pilots, as `mulligan nodes` does."""
        with plain_errors(self._temporal):
            return [each.status for each in await self._pool.groups()]

    async def curve(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> UseCurve:
        """Return what an attempt has used over time, by default the latest."""
        from mulligan.client.internal.jobs.use_curves import read_curve

        with plain_errors(self._temporal):
            record = await self._jobs.one_job(job_id)
            number = len(record.attempts) if attempt is None else attempt
            return await read_curve(self._jobs, record, number, rank)

    async def usage(self, *, since: Time | datetime = "7d", by: UsageGrouping = "queue") -> UsageReport:
        """Add up what jobs held and used since a moment, or in the last while, as `mulligan usage` does."""
        from mulligan.client.internal.views.usage import usage_report

        if by not in get_args(UsageGrouping):
            raise InputError(f"by: found {by!r}. Give one of {', '.join(get_args(UsageGrouping))}.")
        with plain_errors(self._temporal):
            return await usage_report(self._jobs, _start_of(since), by)

    async def events(self, job_id: str) -> AsyncIterator[Event]:
        """Yield all that has happened to the job, and then what happens, until it ends."""
        reader = EventReader()
        with plain_errors(self._temporal):
            async with aclosing(self._watcher.records(job_id)) as records:
                async for record in records:
                    for event in reader.read(record):
                        yield event

    async def logs(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> str:
        """Return both streams of an attempt so far, by default the latest. Empty if the job has not run."""
        pieces = [each async for each in self.read_log(job_id, attempt=attempt, rank=rank)]
        return b"".join(pieces).decode(errors="replace")

    async def read_log(
        self, job_id: str, *, attempt: int | None = None, rank: int = 0, last_bytes: int | None = None
    ) -> AsyncIterator[bytes]:
        """Yield the same as it was written, in pieces. With `last_bytes`, it may begin near its end."""
        from mulligan.client.internal.jobs.logs import read_log

        with plain_errors(self._temporal):
            record = await self._jobs.one_job(job_id)
            if attempt is None and not record.attempts:
                return
            number = len(record.attempts) if attempt is None else attempt
            async for each in read_log(self._jobs, record, number, rank, follow=False, last_bytes=last_bytes):
                yield each.data

    async def follow_logs(self, job_id: str, *, rank: int = 0) -> AsyncIterator[str]:
        """Yield the output of every attempt as it is written, in pieces, until the job ends."""
        from mulligan.client.internal.jobs.logs import read_log

        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        with plain_errors(self._temporal):
            await self._jobs.one_job(job_id)
            async for event in self.events(job_id):
                if event.kind == "started" and event.attempt and isinstance(event.record, JobRecord):
                    async for output in read_log(
                        self._jobs, event.record, event.attempt.number, rank, follow=True
                    ):
                        yield decoder.decode(output.data)

    async def cancel(self, job_id: str, *, force: bool = False) -> bool:
        """Ask a job or array to stop, or delete a schedule. Return False if the job had already ended."""
        with plain_errors(self._temporal):
            if str(job_id).startswith(names.schedule_id(self._pool.name, "")):
                found = await schedules.find(
                    self._pool.client, self._pool.name, job_id, force=force, how_to_force=_HOW_TO_FORCE
                )
                await self._pool.client.get_schedule_handle(found.id).delete()
                return True
            await self._jobs.require_cancellable(job_id)
            await require_own(self._pool.client, [] if force else [job_id], _HOW_TO_FORCE)
            return (await self._jobs.cancel([job_id]))[0]

    async def cancel_set(self, job_set_id: str, *, force: bool = False) -> list[str]:
        """Ask a set's unfinished jobs and arrays to stop, and return their ids."""
        from mulligan.client.internal.jobs.targets import Targets

        targets = Targets([], job_set_id, None, force, _HOW_TO_FORCE)
        with plain_errors(self._temporal):
            await targets.require_own(self._jobs, ids := await targets.resolve(self._jobs, unfinished=True))
            await self._jobs.cancel_set(job_set_id, None, ids)
        return ids

    async def retry(
        self,
        job_id: str | None = None,
        *,
        job_set_id: str | None = None,
        memory: str | int | None = None,
        time_limit: Time | None = None,
        category: str | None = None,
        like: str | None = None,
        same_inputs: bool = False,
        force: bool = False,
    ) -> list[str]:
        """Run a failed job again, or an array's or a set's, and then those that their failure cancelled.

        Return the ids of all of them. With `category`, only jobs that failed in it are retried, and with
        `like` only those that failed as that job did.
        In the folder that their inputs were sent from they get those as they are now, unless `same_inputs`.
        """
        from mulligan.client.internal.jobs import manual_retry
        from mulligan.client.internal.jobs.new_inputs import send_new_inputs
        from mulligan.client.internal.jobs.targets import Targets, retry_targets

        if (job_id is None) == (job_set_id is None):
            raise InputError("give either a job's id or job_set_id.")
        targets = Targets([] if job_id is None else [job_id], job_set_id, None, force, _HOW_TO_FORCE)
        overrides = manual_retry.overrides_from(as_written(memory), as_written(time_limit))
        send = partial(send_new_inputs, self._pool, tell=log.warning, how_to_keep="same_inputs=True")
        with plain_errors(self._temporal):
            return await retry_targets(
                self._jobs,
                targets,
                log.warning,
                overrides,
                None if same_inputs else send,
                category=category,
                like=like,
            )

    async def reprioritize(self, job_id: str, priority: float, *, force: bool = False) -> bool:
        """Set a job's priority, where lower runs first. Return False if the job had already ended."""
        checked = from_fields(JobSpec, {"command": "true", "priority": priority}).priority
        with plain_errors(self._temporal):
            await self._require_own(job_id, force)
            return (await self._jobs.reprioritize([job_id], checked))[0]

    async def set_time_limit(self, job_id: str, time_limit: Time, *, force: bool = False) -> bool:
        """Give a job another time limit, even as it runs. Return False if the job had already ended."""
        checked = from_fields(JobSpec, {"command": "true", "timeLimit": as_written(time_limit)}).time_limit
        if not checked:
            raise InputError("time_limit: give a duration, such as 90s, 1h30m or 2d.")
        with plain_errors(self._temporal):
            await self._require_own(job_id, force)
            return (await self._jobs.set_time_limit([job_id], checked))[0]

    async def requeue(self, job_id: str, *, force: bool = False) -> list[str]:
        """Stop a running job, or an array's jobs, to wait in line again at no cost. Return their ids."""
        with plain_errors(self._temporal):
            await self._require_own(job_id, force)
            return await self._jobs.requeue([job_id])

    async def _require_own(self, job_id: str, force: bool) -> None:
        await self._jobs.require_made(job_id)
        await require_own(self._pool.client, [] if force else [job_id], _HOW_TO_FORCE)

    async def _read(self, sources: Sequence[Source], *, applies: bool) -> Bundle:
        bundle = gather_files(sources)
        with plain_errors(self._temporal):
            await raise_all_errors(bundle, self._pool.config, applies=applies, submits=not applies)
        for warning in bundle.warnings:
            log.warning(warning)
        return bundle

    async def _apply(self, bundle: Bundle) -> None:
        with plain_errors(self._temporal):
            config = bundle.check_config(current := await self._pool.config())
            for doubt in (*bundle.dropped_settings(current.settings), *bundle.doubts(config)):
                log.warning(doubt)
            await change_config(self._pool, bundle.change)

    async def _submit(self, bundle: Bundle, now: float | None = None) -> list[str]:
        with plain_errors(self._temporal):
            submitter = self._submitter()
            await submitter.send(submissions := await submitter.prepare(bundle, now=now))
        return [each.public_id for each in submissions]

    def _submitter(self) -> Submitter:
        return Submitter(self._pool)


def _whole(name: str, number: object) -> int:
    if not (isinstance(number, int) and number >= 1):
        raise InputError(f"{name}: found {number!r}. Give a whole number from 1, or None for no limit.")
    return number


def _start_of(since: Time | datetime) -> float:
    return max(
        since.timestamp() if isinstance(since, datetime) else time.time() - seconds_in("since", since), 0
    )


def _state_named(name: str) -> State:
    try:
        return State(str(name).capitalize())
    except ValueError:
        raise InputError(f"state: found {name!r}. Give one of {', '.join(State)}.") from None
