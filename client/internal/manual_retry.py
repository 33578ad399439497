"""Gives failed jobs a fresh budget."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from temporalio.client import WorkflowExecutionStatus

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of, progress_for_retry, retry_job
from mulligan.client.internal.job_search import Selection
from mulligan.client.internal.jobs import JobClient
from mulligan.engine import names
from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.machine import reopened
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.job.state import State
from mulligan.engine.pages import job as job_page

_INDICES_A_SIGNAL = 20_000


async def retry(
    jobs: JobClient, ids: Sequence[str], warn: Callable[[str], object] = lambda _: None
) -> list[str]:
    """An array stands for its failed jobs. Returns the jobs that will run again."""
    client = jobs.pool.client
    # Each with the array that stood for it, if it was not named itself.
    failed: dict[str, str | None] = {}
    for found in await for_each(ids, jobs.find):
        if found.workflow_type == names.ARRAY_WORKFLOW:
            members = JobClient(await jobs.pool_of(found.id)).search.listings(
                Selection(state=State.FAILED, array=found.id)
            )
            failed |= {each.id: found.id async for each in members if each.id not in failed}
        else:
            failed[found.id] = None
    by_array: dict[str, dict[int, float]] = defaultdict(dict)

    async def start(job_id: str) -> bool:
        found = await jobs.find(job_id)
        if found.status != WorkflowExecutionStatus.FAILED or not found.close_time:
            return False
        try:
            envelope = await envelope_of(client, job_id)
            # What a pack had left went on as ordinary jobs. And an id may only look like an index's.
            if envelope.pack or failed[job_id] not in (None, envelope.array):
                return False
            await progress_for_retry(client, found, envelope)
        except InputError as error:
            warn(f"{job_id} cannot be retried: {error}")
            return False
        if envelope.array and envelope.index is not None and await rpc.describe(client, envelope.array):
            by_array[envelope.array][envelope.index] = found.close_time.timestamp()
            return True
        return await retry_job(client, job_id)

    started = await for_each(failed, start)
    for array, failed_at in by_array.items():
        await _tell_array(jobs, array, failed_at)
    return [job for job, is_started in zip(failed, started, strict=True) if is_started]


async def _tell_array(jobs: JobClient, array: str, failed_at: dict[int, float]) -> None:
    """The array restarts its own jobs, so that its counts stay right and maxParallel holds."""
    client, indices = jobs.pool.client, sorted(failed_at)
    for first in range(0, len(indices), _INDICES_A_SIGNAL):
        request = RetryIndices(
            indices=tuple(indices[first : first + _INDICES_A_SIGNAL]), failed_by=max(failed_at.values())
        )
        if await rpc.if_open(client.get_workflow_handle(array).signal(names.RETRY_SIGNAL, request)):
            continue
        record, found = await jobs.record(array), await jobs.find(array)
        assert isinstance(record, ArrayRecord)
        envelope = (await envelope_of(client, array)).but(array_progress=reopened(record))
        await client.start_workflow(
            names.ARRAY_WORKFLOW,
            envelope.as_input(),
            id=array,
            task_queue=found.task_queue,
            memo=await found.memo(),
            static_summary=job_page.summary(envelope),
            start_signal=names.RETRY_SIGNAL,
            start_signal_args=[request],
        )
