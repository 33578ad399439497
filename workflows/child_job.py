"""Runs a job from a team's own workflow. Their histories hold these steps, so the steps are permanent."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError

from mulligan.activities.temporal.search_attributes import memo_of
from mulligan.engine import names
from mulligan.engine.documents.python_job import Job, spec_of
from mulligan.engine.errors import InputError
from mulligan.engine.job import job_text
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.pages import job as job_page
from mulligan.engine.spec.later_fields import level_of
from mulligan.workflows.common import UNTIL_DONE, warn_on_failure

PLUGIN_MARK = "mulligan"
_NOT_HERE = {
    "after": "Await the other jobs first.",
    "schedule": "Put your own workflow on a Temporal Schedule.",
    "client_id": "A workflow already starts each job once.",
}


async def run_job(job: Job, *, pool: str | None = None) -> Record:
    """Runs the job as a child workflow, and returns its record once it has succeeded.

    Raises `JobFailedError`, with the record, if it fails for good or someone else cancels it. Cancelling
    this call stops the job, and ends when its processes have. `pool` defaults to the plugin's.
    """
    if PLUGIN_MARK not in workflow.extern_functions():
        raise RuntimeError("run_job needs the plugin. Give the worker `plugins=[MulliganPlugin()]`.")
    for field, fix in _NOT_HERE.items():
        if getattr(job, field):
            raise InputError(f"{field}: run_job does not take it. {fix}")
    # The SDK can swallow a cancellation that meets a child's start, so it gets one only through a shield.
    running = asyncio.ensure_future(_run(job, pool))
    try:
        record = await asyncio.shield(running)
    except asyncio.CancelledError:
        running.cancel()
        with (
            suppress(asyncio.CancelledError),
            warn_on_failure("A cancelled job ended with an error", Exception),
        ):
            await running
        raise
    return job_text.if_succeeded(record)


async def _run(job: Job, pool: str | None) -> Record:
    """All that crosses the team's data converter is plain JSON."""
    request = {"pool": pool, "spec": spec_of(job).model_dump(mode="json"), "now": workflow.time()}
    job_id, fields = await asyncio.shield(_locally(names.PREPARE_JOB_ACTIVITY, request))
    envelope = Envelope.model_validate(fields)
    kind: type[Record] = ArrayRecord if envelope.is_array else JobRecord
    try:
        result = await workflow.execute_child_workflow(
            envelope.workflow_type,
            fields,
            id=job_id,
            task_queue=names.job_task_queue(envelope.pool, level_of(envelope.spec)),
            cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            memo=memo_of(envelope),
            static_summary=job_page.summary(envelope),
        )
    except ChildWorkflowError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.details:
            return kind.model_validate(error.cause.details[0])
        result = await _locally(names.READ_RECORD_ACTIVITY, job_id)
    return kind.model_validate(result)


async def _locally(activity: str, argument: object) -> Any:
    try:
        return await workflow.execute_local_activity(
            activity, argument, start_to_close_timeout=timedelta(seconds=30), retry_policy=UNTIL_DONE
        )
    except (ActivityError, ApplicationError) as error:
        cause = error.cause if isinstance(error, ActivityError) else error
        if isinstance(cause, ApplicationError) and cause.type == names.INPUT_ERROR:
            raise InputError(cause.message) from None
        raise
