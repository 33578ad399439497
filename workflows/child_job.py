"""Runs a job from a team's own workflow. Their histories hold these steps, so the steps are permanent."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError

from mulligan.activities.temporal.search_attributes import memo_of
from mulligan.engine import names
from mulligan.engine.documents.pool_defaults import as_stated
from mulligan.engine.documents.python_job import Job, spec_of
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.model import json_bytes
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.reports import job_text
from mulligan.workflows.common import UNTIL_DONE, warn_on_failure

PLUGIN_MARK = "mulligan"
_CALL_TIMEOUT = timedelta(seconds=30)
_UPLOAD_TIMEOUT = timedelta(hours=6)
# Temporal ends a workflow whose history passes 50 MiB.
_MOST_RESULTS_BYTES = 16 << 20
_NOT_HERE = {
    "after": "Await the other jobs first.",
    "after_any": "Await the other jobs first, and catch JobFailedError.",
    "after_failure": "Await the other jobs first, and catch JobFailedError.",
    "after_each": "Await the other jobs first.",
    "schedule": "Put your own workflow on a Temporal Schedule.",
    "numeric_id": "Its id comes from its name.",
    "client_id": "A workflow already starts each job once.",
}


async def run_job(job: Job, *, pool: str | None = None) -> Record:
    """Run the job as a child workflow, and return its record once it has succeeded.

    Raises `JobFailedError`, with the record, if it fails for good or someone else cancels it. Cancelling this
    call stops the job, and ends when its processes have. `pool` defaults to the plugin's.
    """
    _require_plugin("run_job")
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


async def array_results(array_id: str) -> list[JobRecord]:
    """Return the records of an array's jobs as they are now, in index order.

    They become part of this workflow's history, so it raises `InputError` if they take over 16 MiB.
    """
    _require_plugin("array_results")
    if not isinstance(array_id, str):
        raise InputError(f"give an array's id, such as `record.id`, not a {type(array_id).__name__}.")
    records, used = list[JobRecord](), 0
    while True:
        page = await _locally(names.READ_RESULTS_ACTIVITY, {"id": array_id, "first": len(records)})
        records += map(JobRecord.model_validate, page["records"])
        if (used := used + json_bytes(page)) > _MOST_RESULTS_BYTES:
            raise InputError(
                f"the records of {array_id} pass the limit of {_MOST_RESULTS_BYTES >> 20} MiB at job "
                f"{len(records)} of {page['size']}. Read them in an activity, with `Client.results`."
            )
        # A timer ends the workflow task. Without it, all pages would share one call's 4 MiB.
        await workflow.sleep(timedelta(milliseconds=1))
        if len(records) >= page["size"]:
            return records


def _require_plugin(function: str) -> None:
    if PLUGIN_MARK not in workflow.extern_functions():
        raise RuntimeError(f"{function} needs the plugin. Give the worker `plugins=[MulliganPlugin()]`.")


async def _run(job: Job, pool: str | None) -> Record:
    """Prepare a job and run it as a child. All that crosses the team's data converter is plain JSON."""
    request = {"pool": pool, "spec": as_stated(spec_of(job)), "now": workflow.time()}
    timeout = _UPLOAD_TIMEOUT if job.inputs else _CALL_TIMEOUT
    job_id, fields = await asyncio.shield(_locally(names.PREPARE_JOB_ACTIVITY, request, timeout))
    envelope = Envelope.model_validate(fields)
    kind: type[Record] = ArrayRecord if envelope.is_array else JobRecord
    try:
        result = await workflow.execute_child_workflow(
            envelope.workflow_type,
            fields,
            id=job_id,
            task_queue=names.job_task_queue(envelope.pool),
            cancellation_type=workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            memo=memo_of(envelope),
            static_summary=job_summary(envelope),
        )
    except ChildWorkflowError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.details:
            return kind.model_validate(error.cause.details[0])
        result = await _locally(names.READ_RECORD_ACTIVITY, job_id)
    return kind.model_validate(result)


async def _locally(activity: str, argument: object, timeout: timedelta = _CALL_TIMEOUT) -> Any:
    try:
        return await workflow.execute_local_activity(
            activity, argument, start_to_close_timeout=timeout, retry_policy=UNTIL_DONE
        )
    except (ActivityError, ApplicationError) as error:
        cause = error.cause if isinstance(error, ActivityError) else error
        if isinstance(cause, ApplicationError) and cause.type == names.INPUT_ERROR:
            raise InputError(cause.message) from None
        raise
