"""Gives failed jobs a fresh budget, and brings back the jobs that their failure cancelled."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import TypedSearchAttributes

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import FailedJob, Reruns, envelope_of, read_failed_job
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.jobs.results import failed_members
from mulligan.client.internal.jobs.revival import (
    find_cancelled,
    find_unfinished,
    plan_for,
    revive,
    warn_of_blocked,
)
from mulligan.client.internal.jobs.set_runs import read_run, tell_of_retry
from mulligan.client.internal.submit.earlier_jobs import announce_followers
from mulligan.client.internal.submit.staging import make_durable
from mulligan.engine import names
from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.machine import reopened
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.set_run import SetRun
from mulligan.engine.job.state import State
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.reports.job_text import repeated_limit
from mulligan.engine.retry.manual import NewInputs, Overrides
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import MEMORY
from mulligan.engine.spec.source import Origin

_INDICES_A_SIGNAL = 20_000
_RESTART_SECONDS = 5.0
_MOST_RESTARTS_AWAITED = 20

# Given the jobs that will run again, it returns the inputs of those that get new ones.
SendInputs = Callable[[Mapping[str, Envelope]], Awaitable[Mapping[str, NewInputs]]]


def overrides_from(
    memory: str | None, time_limit: str | None, origin: Origin | None = None
) -> Overrides | None:
    """Parse a retry's memory and time limit from values as a file would give them."""
    if memory is None and time_limit is None:
        return None
    fields = {
        "command": "true",
        "timeLimit": time_limit,
        "resources": {} if memory is None else {MEMORY: memory},
    }
    spec = from_fields(JobSpec, fields, origin)
    return Overrides(memory=None if memory is None else spec.resources[MEMORY], time_limit=spec.time_limit)


async def retry(
    jobs: JobClient,
    ids: Sequence[str],
    warn: Callable[[str], object] = lambda _: None,
    overrides: Overrides | None = None,
    only: Callable[[JobRecord], bool] | None = None,
    send_inputs: SendInputs | None = None,
    queued: Sequence[str] = (),
) -> list[str]:
    """Retry failed jobs, or an array's. Return the jobs that will run again, the failed ones first.

    `queued` are further jobs that were named, and can only get new inputs.
    """
    await jobs.pool.check_release()
    client = jobs.pool.client
    failed = [each for each in await _failed_among(jobs, ids, warn) if not only or only(each.record)]
    if overrides and (
        repeat := next(filter(None, (repeated_limit(each.record, overrides) for each in failed)), None)
    ):
        raise InputError(repeat)
    by_array = await _by_array(jobs, failed)
    members = {each.run.id for group in by_array.values() for each in group}
    alone = {each.run.id: each.envelope for each in failed if each.run.id not in members}
    followed = [each.run.id for each in failed if await each.run.memo_value(names.FOLLOWERS_MEMO, None)]
    cancelled = await find_cancelled(jobs, [*alone, *by_array, *followed, *(() if only else ids)])
    arrays = {array: await envelope_of(client, array) for array in by_array}
    envelopes = {job: each.envelope for job, each in cancelled.items()} | arrays | alone
    runs = await _runs_among(client, envelopes.values())
    if held := [job for run_id, run in runs.items() if run.max_failures for job in run.ids_in(run_id)]:
        cancelled = await find_cancelled(jobs, held) | cancelled
        envelopes = {job: each.envelope for job, each in cancelled.items()} | envelopes
    doomed = [
        array
        for array, group in by_array.items()
        if cancelled and await _fails_anyway(jobs, array, len(group))
    ]
    plan = await plan_for(jobs, cancelled, arrays, {*alone, *members}, doomed)
    going = {job: envelopes[job] for job in (*alone, *(each for stage in plan.stages for each in stage))}
    inputs = (
        await _give_new_inputs(client, send_inputs, going, by_array, [*ids, *queued])
        if send_inputs and going
        else {}
    )
    for run_id, run in runs.items():
        await tell_of_retry(client, run_id, run, going)

    def overrides_of(job: str) -> Overrides | None:
        new = inputs.get(going[job].array or job)
        return (overrides or Overrides()).but(inputs=new) if new else overrides

    async def go_on(job: str) -> bool:
        if job in arrays or cancelled[job].has_begun:
            await _tell_array(jobs, job, by_array.get(job, []), overrides_of(job))
            return job not in arrays or job in cancelled
        return await revive(client, cancelled[job], inputs.get(job))

    reruns, revived = Reruns(client, this_person()), list[str]()
    started = await for_each(alone, lambda each: reruns.retry(each, overrides_of(each)))
    retried = members | set(compress(alone, started))
    for stage in plan.stages:
        await announce_followers(client, {job: going[job] for job in stage if job in cancelled})
        revived += compress(stage, await for_each(stage, go_on))
    warn_of_blocked(plan, warn)
    await _until_restarted(
        jobs, [each for each in failed if each.run.id in members & set(ids[:_MOST_RESTARTS_AWAITED])]
    )
    await make_durable(jobs.pool)
    return [*(each.run.id for each in failed if each.run.id in retried), *revived]


async def _give_new_inputs(
    client: Client,
    send_inputs: SendInputs,
    going: Mapping[str, Envelope],
    by_array: Mapping[str, list[FailedJob]],
    named: Sequence[str],
) -> Mapping[str, NewInputs]:
    """Send the inputs of the jobs that are `going` again, and give theirs to those that have yet to run.

    Those are their followers, and the named jobs of their submissions. Another's are meant as they were sent.
    """
    times = {each.submitted_at for each in going.values()}
    beside = await find_unfinished(client, [job for job in named if job not in going])
    waiting = {job: each for job, each in beside.items() if each.submitted_at in times}
    waiting = {
        job: each
        for job, each in (waiting | await find_unfinished(client, going)).items()
        if job not in going
    }
    # An array's signature is also its jobs', and one that failed has the inputs to compare with.
    signed = {each.array or job: each for job, each in going.items()}
    inputs = await send_inputs(
        waiting | signed | {array: _with_latest_inputs(group) for array, group in by_array.items()}
    )

    async def give(job: str) -> None:
        await rpc.if_open(client.get_workflow_handle(job).signal(names.INPUTS_SIGNAL, inputs[job]))

    await for_each([job for job in waiting if job in inputs], give)
    return inputs


def _with_latest_inputs(group: Sequence[FailedJob]) -> Envelope:
    return max(group, key=lambda each: (each.envelope.spec.has_new_inputs, each.run.start_time)).envelope


async def _runs_among(client: Client, envelopes: Iterable[Envelope]) -> dict[str, SetRun]:
    ids = {each.set_run for each in envelopes if each.set_run}
    return {run_id: run for run_id in ids if (run := await read_run(client, run_id))}


async def _failed_among(
    jobs: JobClient, ids: Sequence[str], warn: Callable[[str], object]
) -> list[FailedJob]:
    client = jobs.pool.client
    # Each with the array that stood for it, if it was not named itself.
    candidates: dict[str, str | None] = {}
    for found in await for_each(ids, jobs.find):
        if found.workflow_type == names.ARRAY_WORKFLOW:
            indices = (await envelope_of(client, found.id)).spec.index_ranges
            candidates = dict.fromkeys(await failed_members(jobs, found.id, indices), found.id) | candidates
        else:
            candidates[found.id] = None

    async def read(job_id: str) -> FailedJob | None:
        run = await jobs.find(job_id)
        # A job reports its end a moment before it closes.
        if rpc.is_going(run) and search_attributes.state_of(run) is State.FAILED:
            await jobs.wait(job_id)
            run = await jobs.find(job_id)
        if run.status != WorkflowExecutionStatus.FAILED:
            return None
        try:
            job = await read_failed_job(client, run)
        except InputError as error:
            warn(f"{job_id} cannot be retried: {error}")
            return None
        if job.envelope.spec.is_interactive:
            refusal = f"{job_id} cannot be retried: it was interactive, and its terminal has gone."
            if len(candidates) == 1:
                raise InputError(refusal)
            warn(refusal)
            return None
        # What a pack had left went on as ordinary jobs. And an id may only look like an index's.
        return None if job.envelope.pack or candidates[job_id] not in (None, job.envelope.array) else job

    return list(filter(None, await for_each(candidates, read)))


async def _by_array(jobs: JobClient, failed: Sequence[FailedJob]) -> dict[str, list[FailedJob]]:
    """Group failed jobs by their array, without the arrays that Temporal has forgotten."""
    groups: dict[str, list[FailedJob]] = defaultdict(list)
    for each in failed:
        if each.envelope.array and each.envelope.index is not None:
            groups[each.envelope.array].append(each)
    return {array: group for array, group in groups.items() if await rpc.describe(jobs.pool.client, array)}


async def _fails_anyway(jobs: JobClient, array: str, retried: int) -> bool:
    with logging_failures(f"Could not read {array}", UnavailableError, level=logging.INFO):
        record = await jobs.record(array)
        assert isinstance(record, ArrayRecord)
        return (
            record.failed + record.cancelled - record.resumable > retried
            if record.state.is_final
            else record.failed > retried
        )
    return False


async def _tell_array(
    jobs: JobClient, array: str, failed: list[FailedJob], overrides: Overrides | None
) -> None:
    """Have an array restart its own jobs, so that its counts stay right and maxParallel holds."""
    client, indices = jobs.pool.client, sorted(each.envelope.index or 0 for each in failed)
    failed_by = max((each.run.close_time.timestamp() for each in failed if each.run.close_time), default=0)
    for first in range(0, len(indices) or 1, _INDICES_A_SIGNAL):
        request = RetryIndices(
            indices=tuple(indices[first : first + _INDICES_A_SIGNAL]),
            failed_by=failed_by,
            overrides=overrides,
            by=this_person(),
            resumes=True,
        )
        # An array that is closing has told its followers that it failed, and would not tell them again.
        if not search_attributes.state_of(found := await jobs.find(array)).is_final and await rpc.if_open(
            client.get_workflow_handle(array).signal(names.RETRY_SIGNAL, request)
        ):
            continue
        record = await jobs.wait(array)
        assert isinstance(record, ArrayRecord)
        if record.resumable:
            envelope: Envelope = await jobs.pool.query(array, names.PROGRESS_QUERY, Envelope)
        else:
            envelope = (await envelope_of(client, array)).but(array_progress=reopened(record))
        await client.start_workflow(
            names.ARRAY_WORKFLOW,
            envelope.as_input(),
            id=array,
            task_queue=found.task_queue,
            search_attributes=TypedSearchAttributes(
                search_attributes.attributes_of(envelope.pool, reopened(record).record)
            ),
            memo=await found.memo(),
            static_summary=job_summary(envelope),
            start_signal=names.RETRY_SIGNAL,
            start_signal_args=[request],
        )


async def _until_restarted(jobs: JobClient, members: Sequence[FailedJob]) -> None:
    """Wait a while for new runs, so that `wait` reads no old end. A full maxParallel makes them later."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESTART_SECONDS):
            for each in members:
                while (await jobs.find(each.run.id)).run_id == each.run.run_id:
                    await asyncio.sleep(0.05)
