"""Submits jobs. The clients, the commands, the executor and the plugin all go through `Submitter`."""

import asyncio
import logging
import random
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import compress, groupby

from temporalio.client import WorkflowQueryFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from mulligan.activities.process_limits import own_ulimits, own_umask
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import OnProgress
from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.client.internal.files.schedule_checks import schedule_warnings
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import plain_errors
from mulligan.client.internal.pool.keys import ClientKey, key_for
from mulligan.client.internal.submit import job_sets, schedules, staging
from mulligan.client.internal.submit.cached_jobs import with_cached_work
from mulligan.client.internal.submit.earlier_jobs import (
    announce_followers,
    earlier_producers,
    require_outputs,
    require_predecessors,
)
from mulligan.client.internal.submit.signing import signed_submissions
from mulligan.client.internal.submit.submission import Submission
from mulligan.engine import names
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.documents.pipelines import with_producers_checked
from mulligan.engine.documents.pool_defaults import gpu_mask_warning, with_default_packs, with_defaults
from mulligan.engine.documents.python_job import Job, spec_of
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_params
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.source import Problem
from mulligan.engine.words import count

_SETTLE_SECONDS = 2.0
_MOST_SETS_NAMED = 10
_START_OF_2026 = 1_767_225_600


@dataclass
class _Receipts:
    """How far a submission has come, by position."""

    created: dict[int, bool] = field(default_factory=dict)
    # The jobs that were sent with no answer, so the server may have taken them.
    unanswered: set[int] = field(default_factory=set)


@dataclass
class Submitter:
    """The way in for jobs: `stage`, `sign`, then `send`. Ids are known before `send`, so it can be undone."""

    pool: PoolClient
    warn: Callable[[str], object] = logging.getLogger("mulligan.client").warning
    # A job without inputs runs in the current folder, whatever the settings say.
    starts_here: bool = False
    # The `run` on the embedded stack that owns the jobs.
    caller: str | None = None
    # Nothing is sent to the store.
    is_dry_run: bool = False

    async def prepare(
        self,
        bundle: Bundle,
        config: Config | None = None,
        on_progress: OnProgress | None = None,
        *,
        now: float | None = None,
    ) -> list[Submission]:
        config = config or await self.pool.config()
        signed = await self.sign(await self.stage(bundle, config, on_progress), now)
        store = self._store(config) if any(each.envelope.spec.cache for each in signed) else None
        return await with_cached_work(signed, store) if store else signed

    async def stage(
        self, bundle: Bundle, config: Config, on_progress: OnProgress | None = None
    ) -> list[Written]:
        """Check the jobs, give them the pool's defaults, and put their inputs in the store."""
        bundle.check_jobs(config)
        await require_predecessors(self.pool.client, bundle.jobs)
        mask_warning = gpu_mask_warning([spec for spec, _ in bundle.jobs])
        for warning in filter(None, (*schedule_warnings(bundle.jobs), mask_warning)):
            self.warn(warning)
        earlier = await earlier_producers(self.pool.client, bundle.jobs)
        jobs = with_producers_checked(bundle.jobs, earlier)
        specs = with_default_packs([with_defaults(spec, config) for spec, _ in jobs])
        bundle = replace(bundle, jobs=list(zip(specs, (origin for _, origin in jobs), strict=True)))
        # These jobs run as their submitter.
        if (key := await self._key()) and (key.account or staging.is_embedded(self.pool)):
            bundle = replace(bundle, jobs=_with_own_limits(bundle.jobs))
        if self.is_dry_run or bundle.change.settings or any(spec.inputs for spec, _ in bundle.jobs):
            # What signing would refuse must be found before anything is written to the store.
            signed_submissions(self.pool.name, bundle.jobs)
        staged = await self._stage_files(bundle, config, on_progress)
        if earlier and (store := self._store(config)):
            await require_outputs(self.pool, store, staged, earlier)
        return staged

    async def rehearse(self, bundle: Bundle) -> list[Written]:
        """Check all that a submission would, and that some node could hold each job."""
        jobs = await self.stage(bundle, await self.pool.config())
        queries = [
            FitQuery(
                queue=spec.queue,
                shape=(params := first_params(Envelope(spec=spec))).shape.but(time_limit=params.time_limit),
            )
            for spec, _ in jobs
        ]
        fits: list[FitResult | None] = [None] * len(jobs)
        if await self.pool.has_worker():
            with logging_failures("Could not ask whether the jobs fit", RPCError, WorkflowQueryFailedError):
                fits = await rpc.probe_pool(self.pool.client, self.pool.name, queries)
        for (_, origin), fit in zip(jobs, fits, strict=True):
            if fit and not (fit.fits or fit.may_wait):
                bundle.errors.add(origin, Problem((), f"it would fail as unschedulable. {fit.message}"))
        bundle.raise_errors()
        return jobs

    async def sign(self, jobs: Sequence[Written], now: float | None = None) -> list[Submission]:
        numbers = await _claim_numbers(self.pool, jobs)
        key = await self._key()
        signed = signed_submissions(self.pool.name, jobs, key, caller=self.caller, now=now, numbers=numbers)
        places = schedules.Places(self.pool.client, self.warn)
        return [
            each._replace(schedule_id=await places.id_for(each.envelope)) if each.schedule else each
            for each in signed
        ]

    def _store(self, config: Config) -> Store | None:
        return staging.store_for_files(self.pool, config.settings, makes_it=not self.is_dry_run)

    async def _key(self) -> ClientKey | None:
        return await key_for(self.pool)

    async def send(
        self,
        submissions: Sequence[Submission],
        on_interrupt: Callable[[str], object] | None = None,
        on_each: Callable[[], object] = lambda: None,
    ) -> list[bool]:
        """Start the jobs. An error or an interruption says which are live.

        Return False for each job that its clientId had already made, and each schedule that replaced another.
        """
        receipts = _Receipts()
        try:
            with plain_errors(self.pool.client):
                await _send_all(self.pool, submissions, receipts, on_each)
        except asyncio.CancelledError as interruption:
            interruption.add_note(left := _leftovers(self.pool.name, submissions, receipts))
            (on_interrupt or self.warn)(left)
            raise
        except MulliganError as error:
            # The embedded stack cancels the jobs of a `run` that has gone.
            if self.caller or not (receipts.created or receipts.unanswered):
                raise
            # Even after bad input, since an InputError promises that nothing was changed.
            raise UnavailableError(f"{error}\n{_leftovers(self.pool.name, submissions, receipts)}") from None
        created = [receipts.created[position] for position in range(len(submissions))]
        self.pool.just_started = {
            each.id: each.envelope.workflow_type
            for each in compress(submissions, created)
            if not each.schedule
        }
        return created

    async def _stage_files(
        self, bundle: Bundle, config: Config, on_progress: OnProgress | None
    ) -> list[Written]:
        jobs = await staging.stage(
            self.pool,
            bundle,
            config,
            starts_here=self.starts_here,
            warn=self.warn,
            on_progress=on_progress,
            is_dry_run=self.is_dry_run,
        )
        return staging.tied_to_stack(self.pool, jobs, config.settings)


def _with_own_limits(jobs: Sequence[Written]) -> list[Written]:
    umask, ulimits = own_umask(), own_ulimits()

    def filled_in(spec: JobSpec) -> JobSpec:
        return spec.but(
            umask=spec.umask or umask,
            ulimits=ulimits if spec.ulimits is None else spec.ulimits,
            inherits_limits=bool(spec.image and not spec.needs_runtime),
        )

    return [(spec if spec.needs_runtime is Runtime.POD else filled_in(spec), origin) for spec, origin in jobs]


async def _send_all(
    pool: PoolClient, submissions: Sequence[Submission], receipts: _Receipts, on_each: Callable[[], object]
) -> None:
    await pool.register_attributes()
    await announce_followers(pool.client, {each.id: each.envelope for each in submissions})
    await job_sets.start_runs(pool.client, submissions)
    calls: set[asyncio.Task[None]] = set()

    async def send(position: int) -> None:
        each = submissions[position]
        receipts.unanswered.add(position)
        receipts.created[position] = await (
            schedules.put(pool.client, each)
            if each.schedule
            else rpc.start_job(pool.client, each.id, each.envelope)
        )
        receipts.unanswered.remove(position)
        on_each()

    async def send_shielded(position: int) -> None:
        calls.add(call := asyncio.create_task(send(position)))
        await asyncio.shield(call)
        calls.remove(call)

    def stage(position: int) -> int:
        return submissions[position].stage

    try:
        for _, positions in groupby(sorted(range(len(submissions)), key=stage), stage):
            await for_each(list(positions), send_shielded)
    finally:
        # The calls that are out get a moment to end, so that it is known which jobs exist.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), _SETTLE_SECONDS)
        await staging.make_durable(pool)


def unscheduled(job: Job) -> Job:
    if spec_of(job).schedule:
        raise InputError("schedule: a schedule never ends, so it cannot be waited for. Use `submit`.")
    return job


def _leftovers(pool: str, submissions: Sequence[Submission], receipts: _Receipts) -> str:
    """Say what a submission that was cut short has left behind."""
    made = [submissions[position] for position, is_new in sorted(receipts.created.items()) if is_new]
    unsure = [submissions[position] for position in sorted(receipts.unanswered)]
    live, maybe = ([each for each in group if not each.schedule] for group in (made, unsure))
    total = sum(not each.schedule for each in submissions)
    said = [f"The submission was cut short. It left {len(live)} of its {count(total, 'job')} live"]
    if maybe:
        said[0] += f", and perhaps {len(maybe)} more"
    sets = list(dict.fromkeys(str(each.envelope.spec.job_set_id) for each in live + maybe))
    more = f" and {len(sets) - _MOST_SETS_NAMED} more" if len(sets) > _MOST_SETS_NAMED else ""
    said[0] += f", in job set {', '.join(sets[:_MOST_SETS_NAMED])}{more}." if sets else "."
    sent = [submissions[position] for position in (*receipts.created, *receipts.unanswered)]
    if known := sum(not (is_new or submissions[each].schedule) for each, is_new in receipts.created.items()):
        said.append(f"{count(known, 'job')} had been submitted before, with the same clientId.")
    if any(each.schedule for each in sent):
        said.append("It also sent schedules: see `mulligan get schedules`.")
    said.append(_how_to_finish(live + maybe, is_whole=len(receipts.created) == len(submissions)))
    if sets:
        in_pool = "" if pool == names.DEFAULT_POOL else f" --pool {pool}"
        commands = (
            f"`mulligan cancel --set {shlex.quote(each)}{in_pool}`" for each in sets[:_MOST_SETS_NAMED]
        )
        said.append(f"To cancel the whole set, run {', '.join(commands)}.")
    return " ".join(said)


def _how_to_finish(left: Sequence[Submission], *, is_whole: bool) -> str:
    with_id = sum(bool(each.envelope.spec.client_id) for each in left)
    if is_whole:
        return "Nothing remains to be submitted."
    if with_id == len(left):
        return "To finish, submit the same jobs again."
    if with_id:
        return "To finish, cancel those without a clientId, which would run twice, and submit again."
    return "To finish, cancel them and submit again: without a clientId, they would run twice."


async def _claim_numbers(pool: PoolClient, jobs: Sequence[Written]) -> list[int]:
    """Claim an unused number for each job with `numericId`, ascending. This needs no worker.

    A number is at least the seconds since 2026 began. A counter would start again in a new home or namespace,
    and a job would then take the output files of an earlier one for its own.
    """
    numbers: list[int] = []
    for spec, _ in jobs:
        if spec.numeric_id:
            number = max(int(time.time()) - _START_OF_2026, numbers[-1] + 1 if numbers else 1)
            longest_step = 1
            while not await _claim(pool, number):
                # Submitters that started in the same second spread out, so each needs few tries.
                number += random.randint(1, longest_step)
                longest_step *= 2
            numbers.append(number)
    return numbers


async def _claim(pool: PoolClient, number: int) -> bool:
    try:
        await pool.client.start_workflow(
            names.JOB_NUMBER_WORKFLOW,
            id=names.job_number_id(number),
            task_queue=names.job_task_queue(pool.name),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            execution_timeout=timedelta(days=1),
        )
    except WorkflowAlreadyStartedError:
        return False
    # Temporal forgets a claim sooner than the job that has its number.
    return not await rpc.describe(pool.client, str(number))
