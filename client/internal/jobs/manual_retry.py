"""Gives failed jobs a fresh budget, and brings back the jobs that their failure cancelled."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from temporalio.client import WorkflowExecutionStatus
from temporalio.common import TypedSearchAttributes

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import FailedJob, Reruns, envelope_of, read_failed_job
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.jobs.results import failed_members
from mulligan.client.internal.jobs.revival import find_cancelled, revive
from mulligan.client.internal.submit.staging import make_durable
from mulligan.engine import names
from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.machine import reopened
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.pages import job as job_page
from mulligan.engine.reports.job_text import repeated_limit
from mulligan.engine.retry.manual import Overrides
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import MEMORY
from mulligan.engine.spec.source import Origin

_INDICES_A_SIGNAL = 20_000
_RESTART_SECONDS = 5.0
_MOST_RESTARTS_AWAITED = 20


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
) -> list[str]:
    """Retry failed jobs, or an array's. Return the jobs that will run again, the failed ones first."""
    await jobs.pool.check_release()
    failed = [each for each in await _failed_among(jobs, ids, warn) if not only or only(each.record)]
    if overrides and (
        repeat := next(filter(None, (repeated_limit(each.record, overrides) for each in failed)), None)
    ):
        raise InputError(repeat)
    if any(each.envelope.spec.inputs for each in failed):
        warn("a job runs again with the inputs that it was submitted with. For changed files, submit anew.")
    by_array = await _by_array(jobs, failed)
    members = {each.run.id for group in by_array.values() for each in group}
    alone = [each.run.id for each in failed if each.run.id not in members]
    cancelled = await find_cancelled(jobs, [*alone, *by_array, *(() if only else ids)])
    doomed = [
        array
        for array, group in by_array.items()
        if cancelled and await _fails_anyway(jobs, array, len(group))
    ]
    reruns = Reruns(jobs.pool.client, this_person())
    started = await for_each(alone, lambda each: reruns.retry(each, overrides))
    for array, group in by_array.items():
        await _tell_array(jobs, array, group, overrides)
    retried = members | {job for job, is_started in zip(alone, started, strict=True) if is_started}
    revived = await revive(jobs, cancelled, doomed, warn)
    await _until_restarted(
        jobs, [each for each in failed if each.run.id in members & set(ids[:_MOST_RESTARTS_AWAITED])]
    )
    await make_durable(jobs.pool)
    return [*(each.run.id for each in failed if each.run.id in retried), *revived]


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
        return record.failed + record.cancelled > retried
    return False


async def _tell_array(
    jobs: JobClient, array: str, failed: list[FailedJob], overrides: Overrides | None
) -> None:
    """Have an array restart its own jobs, so that its counts stay right and maxParallel holds."""
    client, indices = jobs.pool.client, sorted(each.envelope.index or 0 for each in failed)
    failed_by = max(each.run.close_time.timestamp() for each in failed if each.run.close_time)
    for first in range(0, len(indices), _INDICES_A_SIGNAL):
        request = RetryIndices(
            indices=tuple(indices[first : first + _INDICES_A_SIGNAL]),
            failed_by=failed_by,
            overrides=overrides,
            by=this_person(),
        )
        # An array that is closing has told its followers that it failed, and would not tell them again.
        if not search_attributes.state_of(found := await jobs.find(array)).is_final and await rpc.if_open(
            client.get_workflow_handle(array).signal(names.RETRY_SIGNAL, request)
        ):
            continue
        record = await jobs.wait(array)
        assert isinstance(record, ArrayRecord)
        progress = reopened(record)
        envelope = (await envelope_of(client, array)).but(array_progress=progress)
        await client.start_workflow(
            names.ARRAY_WORKFLOW,
            envelope.as_input(),
            id=array,
            task_queue=found.task_queue,
            search_attributes=TypedSearchAttributes(
                search_attributes.attributes_of(envelope.pool, progress.record)
            ),
            memo=await found.memo(),
            static_summary=job_page.summary(envelope),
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
