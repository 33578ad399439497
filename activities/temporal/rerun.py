"""Gives a failed job a new run of its workflow, under the same id."""

import math

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.search_attributes import attributes_of
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope, Progress, open_input
from mulligan.engine.job.initial_state import fresh_start
from mulligan.engine.job.payloads import excess_bytes, record_is_full, trimmed
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pages import job as job_page
from mulligan.engine.retry.plan import AttemptParams


async def envelope_of(client: Client, workflow_id: str) -> Envelope:
    start = await rpc.start_of(client, workflow_id)
    try:
        return open_input(await client.data_converter.decode(start.input.payloads), start.workflow_type.name)
    except ApplicationError as error:
        raise InputError(error.message) from None


async def retry_job(client: Client, job_id: str, failed_by: float = math.inf) -> bool:
    """False unless the job had failed by that time. So a call that is repeated retries it only once."""
    found = await rpc.describe(client, job_id)
    if not (found and found.status == WorkflowExecutionStatus.FAILED and found.close_time):
        return False
    if found.close_time.timestamp() > failed_by:
        return False
    try:
        envelope = await envelope_of(client, job_id)
        progress = await progress_for_retry(client, found, envelope)
    except InputError:
        return False
    envelope = envelope.but(progress=progress)
    try:
        await client.start_workflow(
            names.JOB_WORKFLOW,
            envelope.as_input(),
            id=job_id,
            task_queue=found.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
            search_attributes=TypedSearchAttributes(attributes_of(envelope.pool, progress.record)),
            memo=await found.memo(),
            static_summary=job_page.summary(envelope),
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def progress_for_retry(client: Client, failed: WorkflowExecution, envelope: Envelope) -> Progress:
    """Raises InputError if the job cannot run again."""
    if not (details := await _failure_details(client, failed.id, failed.run_id)):
        raise InputError("It left no record to go on from. Submit it as a new job.")
    progress = fresh_start(JobRecord.model_validate(details[0]), AttemptParams.model_validate(details[1]))
    progress = progress.but(record=trimmed(progress.record, excess_bytes(envelope, progress)))
    if excess_bytes(envelope, progress) > 0:
        raise InputError(record_is_full(progress.record))
    return progress


async def _failure_details(client: Client, job_id: str, run_id: str) -> list[object]:
    """Empty for a job whose input was invalid."""
    try:
        await client.get_workflow_handle(job_id, run_id=run_id).result()
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError):
            return list(error.cause.details)
    return []
