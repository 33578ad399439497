"""Gives an ended job a new run of its workflow, under the same id."""

import asyncio
import logging
import math
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.common import TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rpc import probe_pool
from mulligan.activities.temporal.search_attributes import attributes_of, memo_of, state_of
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope, open_input
from mulligan.engine.job.initial_state import fresh_start, revived_job
from mulligan.engine.job.payloads import excess_bytes, record_is_full, trimmed
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.reports.job_text import deciding_attempt
from mulligan.engine.retry.failure import Failure
from mulligan.engine.retry.manual import NewInputs, Overrides, outgrowing, within_fit
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.spec.config import Config

_OF_INPUTS = (names.INPUTS_MEMO, names.NEEDED_MEMO)


async def envelope_of(client: Client, workflow_id: str) -> Envelope:
    start = await rpc.start_of(client, workflow_id)
    try:
        return open_input(await client.data_converter.decode(start.input.payloads), start.workflow_type.name)
    except ApplicationError as error:
        raise InputError(error.message) from None


class FailedJob(NamedTuple):
    run: WorkflowExecution
    envelope: Envelope
    record: JobRecord
    # The parameters of the next attempt, had the policy not given up.
    params: AttemptParams
    condition: str | None


async def read_failed_job(client: Client, run: WorkflowExecution) -> FailedJob:
    """Read what a retry needs of a failed job. Raise InputError if the job cannot run again."""
    envelope = await envelope_of(client, run.id)
    if not (details := await _failure_details(client, run.id, run.run_id)):
        raise InputError("It left no record to go on from. Submit it as a new job.")
    record, params = JobRecord.model_validate(details[0]), AttemptParams.model_validate(details[1])
    progress = fresh_start(record, params)
    record = trimmed(record, excess_bytes(envelope, progress))
    if excess_bytes(envelope, fresh_start(record, params)) > 0:
        raise InputError(record_is_full(record))
    # A stored failure may have no condition.
    return FailedJob(run, envelope, record, params, str(details[2]) if any(details[2:]) else None)


class Reruns:
    """One batch of retries, which share what they read of the pool."""

    def __init__(self, client: Client, by: str | None = None) -> None:
        self._client, self._by = client, by
        self._configs: dict[str, Config] = {}
        self._fits: dict[Hashable, FitResult | None] = {}
        self._reading = asyncio.Lock()

    async def retry(
        self, job_id: str, overrides: Overrides | None = None, failed_by: float = math.inf
    ) -> bool:
        """Retry a job if it had failed by that time, and say so. A repeated call thus retries only once."""
        run = await rpc.describe(self._client, job_id)
        if not (run and run.status == WorkflowExecutionStatus.FAILED and run.close_time):
            return False
        if run.close_time.timestamp() > failed_by:
            return False
        try:
            failed = await read_failed_job(self._client, run)
        except InputError:
            return False
        params = (overrides or Overrides()).applied_to(await self.params_for(failed))
        progress = fresh_start(failed.record.but(retried_by=self._by), params)
        return await start_again(
            self._client,
            run,
            failed.envelope.with_inputs(overrides.inputs if overrides else None).but(progress=progress),
            progress.record,
            WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
        )

    async def resume(self, job_id: str, inputs: NewInputs | None, began_before: datetime) -> None:
        """Bring back an array's job that a hold or a predecessor cancelled. A repeated call does it once."""
        run = await rpc.describe(self._client, job_id)
        if not (run and run.start_time < began_before and state_of(run) is State.CANCELLED):
            return
        # A job reports to its array a moment before it closes.
        with suppress(WorkflowFailureError):
            handle = self._client.get_workflow_handle(job_id, run_id=run.run_id, result_type=JobRecord)
            record = (await handle.result()).but(retried_by=self._by)
            envelope = revived_job((await envelope_of(self._client, job_id)).with_inputs(inputs), record)
            waiting = record.but(state=State.QUEUED)
            await start_again(self._client, run, envelope, waiting, WorkflowIDReusePolicy.ALLOW_DUPLICATE)

    async def params_for(self, failed: FailedJob) -> AttemptParams:
        """Choose a retry's parameters: never the size or the time limit that has just failed."""
        last, pool, queue = deciding_attempt(failed.record), failed.envelope.pool, failed.record.queue
        params = fresh_start(failed.record, failed.params).params
        if not (last and last.category):
            return params
        failure = Failure(
            category=last.category,
            subcategory=last.subcategory,
            exit_code=last.exit_code,
            condition=failed.condition,
        )
        async with self._reading:
            if pool not in self._configs:
                self._configs[pool] = await read_config(self._client, pool)
            policies = self._configs[pool].policies_of(queue, failed.envelope.spec.retry_policy)
            if (grown := outgrowing(failure, params, policies)).shape.memory == params.shape.memory:
                return grown
            return within_fit(
                grown, params.shape.memory, await self._fit(pool, FitQuery(queue=queue, shape=grown.shape))
            )

    async def _fit(self, pool: str, query: FitQuery) -> FitResult | None:
        if (key := (pool, query.queue, query.shape.key)) not in self._fits:
            self._fits[key] = None
            with logging_failures(
                "Could not ask whether a grown job fits",
                RPCError,
                WorkflowQueryFailedError,
                level=logging.INFO,
            ):
                [self._fits[key]] = await probe_pool(self._client, pool, [query])
        return self._fits[key]


async def start_again(
    client: Client, last: WorkflowExecution, envelope: Envelope, record: Record, reuse: WorkflowIDReusePolicy
) -> bool:
    """Start a new run of a job's workflow. Return False if someone else has done so since `last`."""
    memo = {
        key: value
        for key, value in (await last.memo()).items()
        if key not in (names.RECORD_MEMO, names.RECORD_IS_CUT_MEMO, names.USAGE_MEMO)
    }
    memo |= {key: value for key, value in memo_of(envelope).items() if key in _OF_INPUTS}
    latest = await rpc.describe(client, last.id)
    if not latest or latest.run_id != last.run_id:
        return False
    try:
        await client.start_workflow(
            envelope.workflow_type,
            envelope.as_input(),
            id=last.id,
            task_queue=last.task_queue,
            id_reuse_policy=reuse,
            search_attributes=TypedSearchAttributes(attributes_of(envelope.pool, record)),
            memo=memo,
            static_summary=job_summary(envelope),
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def _failure_details(client: Client, job_id: str, run_id: str) -> list[object]:
    """Read the details of a run's failure. They are empty for a job whose input was invalid."""
    try:
        await client.get_workflow_handle(job_id, run_id=run_id).result()
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError):
            return list(error.cause.details)
    return []
