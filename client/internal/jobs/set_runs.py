"""Reads the run of a set that has `maxFailures` or a schedule, and tells it of a retry."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.engine import names
from mulligan.engine.job.set_run import SetOutcome, SetProgress, SetRun
from mulligan.engine.job.state import State

_START_SECONDS = 30.0


async def read_run(client: Client, run_id: str) -> SetRun | None:
    found = await rpc.describe(client, run_id) if 0 < len(run_id.encode()) <= 255 else None
    if not (found and found.workflow_type == names.JOB_SET_WORKFLOW):
        return None
    return SetRun.model_validate_json((await rpc.input_of(client, run_id))[0])


async def with_jobs_of_runs(client: Client, ids: Sequence[str]) -> list[str]:
    """Replace the id of a schedule's run by its jobs, once it has started them."""

    async def jobs_of(job_id: str) -> list[str]:
        if not (job_id.endswith("Z") and (run := await read_run(client, job_id))):
            return [job_id]
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                for each in run.ids_in(job_id):
                    while not await rpc.describe(client, each) and await rpc.is_open(client, job_id):
                        await asyncio.sleep(0.1)
        return run.ids_in(job_id)

    return list(dict.fromkeys(each for found in await for_each(ids, jobs_of) for each in found))


async def tell_of_retry(client: Client, run_id: str, run: SetRun, retried: Iterable[str]) -> None:
    """Have a run count its failures anew and hear of these jobs again, in a new workflow if it had ended."""
    unsuccessful: tuple[int, ...] = ()
    latest = await rpc.describe(client, run_id)
    if latest and search_attributes.state_of(latest).is_final:
        try:
            await client.get_workflow_handle(run_id, run_id=latest.run_id).result()
        except WorkflowFailureError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.details:
                unsuccessful = SetOutcome.model_validate(error.cause.details[0]).unsuccessful
    await client.start_workflow(
        names.JOB_SET_WORKFLOW,
        run.but(scheduled=(), progress=SetProgress(unfinished=(), unsuccessful=unsuccessful)),
        id=run_id,
        task_queue=names.job_task_queue(run.pool),
        start_signal=names.RETRY_SIGNAL,
        start_signal_args=[[*{*run.ids_in(run_id)}.intersection(retried)]],
    )

    async def release(job_id: str) -> None:
        found = await rpc.describe(client, job_id)
        is_job = found and found.workflow_type == names.JOB_WORKFLOW
        if found and is_job and search_attributes.state_of(found) in (State.RUNNING, State.BACKOFF):
            await rpc.if_open(client.get_workflow_handle(job_id).signal(names.HOLD_SIGNAL, args=[None]))

    await for_each(run.ids_in(run_id) if run.max_failures else (), release)
