"""Tells webhooks of terminated jobs and arrays, which run no more code and so cannot tell them.

Every control worker looks for them in Temporal's index. A delivery is named after the job's run, so only
one of them starts it.
"""

import asyncio
import logging
import math
import time
from typing import NoReturn

from temporalio.api.common.v1 import WorkflowExecution as RunId
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.array.machine import ArrayMachine
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.model import moment, timestamp
from mulligan.engine.reports.announcement import TERMINATED, announcement_of, webhook_for

_INTERVAL = 10.0
# For an index that lags, and a clock that is ahead of the server's.
_OVERLAP = 300.0
# Under Temporal's shortest retention, after which a delivery's id would be free again.
_LONGEST_LOOK_BACK = 23 * 3_600.0
_ANSWER_SECONDS = 5.0
_MOST_EVENTS_IF_NEVER_RUN = 4
_WAS_TERMINATED = "The job was terminated in Temporal."


class TerminatedJobs:
    def __init__(self, client: Client, pool: str, webhooks: WebhookActivities) -> None:
        self._client, self._pool, self._webhooks = client, pool, webhooks
        self._jobs = JobClient(PoolClient(client, pool))
        self._since = time.time()
        self._handled: set[str] = set()

    async def look_back(self) -> None:
        """Have the next look cover the time when no worker ran.

        Only a worker changes the configuration, so one ran at its last change. What was terminated
        before that has been told, or had no webhook then.
        """
        self._since, self._handled = time.time(), set()
        if self._webhooks.config.webhooks:
            self._since -= _LONGEST_LOOK_BACK
            with logging_failures("Could not read when the configuration last changed", RPCError):
                self._since = max(self._since, await self._last_change() - _INTERVAL)

    async def keep_looking(self) -> NoReturn:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
        began = time.time()
        if not self._webhooks.config.webhooks:
            self._since = began
            return
        with logging_failures("Could not look for terminated jobs", RPCError):
            runs = await self._listed()
            await for_each([each for each in runs if each.run_id not in self._handled], self._handle, 4)
            self._handled &= {each.run_id for each in runs}
            if len(self._handled) == len(runs):
                self._since = max(self._since, began - _OVERLAP)

    async def _listed(self) -> list[WorkflowExecution]:
        clauses = (
            "(ExecutionStatus = 'Terminated' OR ExecutionStatus = 'TimedOut')",
            f"CloseTime >= '{timestamp(moment(self._since))}'",
            f"WorkflowType IN ('{names.JOB_WORKFLOW}', '{names.ARRAY_WORKFLOW}')",
            f"TaskQueue STARTS_WITH '{names.job_task_queue(self._pool)}'",
        )
        listed = self._client.list_workflows(" AND ".join(clauses))
        # Some databases ignore case.
        return [each async for each in listed if each.task_queue in names.job_task_queues(self._pool)]

    async def _handle(self, run: WorkflowExecution) -> None:
        with logging_failures(f"Could not tell of terminated job {run.id} yet", RPCError):
            if await self._is_news(run):
                with logging_failures(f"Terminated job {run.id} cannot be read", InputError):
                    record = (await self._record_of(run)).but(reason=TERMINATED)
                    end = announcement_of(self._pool, record, run.close_time or run.start_time)
                    await self._webhooks.start_delivery(end, run.run_id)
            self._handled.add(run.run_id)

    async def _is_news(self, run: WorkflowExecution) -> bool:
        queue = search_attributes.unescaped(run.typed_search_attributes.get(search_attributes.QUEUE))
        is_known = queue and not search_attributes.may_be_cut(queue)
        if is_known and not webhook_for(self._webhooks.config, str(queue), State.CANCELLED, TERMINATED):
            return False
        if await rpc.describe(self._client, names.webhook_id(self._pool, run.run_id)):
            return False
        # A reset terminates a run too, but its job goes on.
        latest = await rpc.describe(self._client, run.id)
        return bool(latest and latest.run_id == run.run_id)

    async def _record_of(self, run: WorkflowExecution) -> Record:
        """Read a job's record, or else make one from its input: a query of one that never ran only hangs."""
        if (run.history_length or math.inf) > _MOST_EVENTS_IF_NEVER_RUN:
            with logging_failures(
                f"Could not read {run.id}", TimeoutError, UnavailableError, level=logging.INFO
            ):
                return await asyncio.wait_for(self._jobs.record(run.id), _ANSWER_SECONDS)
        envelope, began = await envelope_of(self._client, run.id), run.start_time.timestamp()
        machine = ArrayMachine if envelope.is_array else JobMachine
        return machine(run.id, envelope, began).record.but(state=State.CANCELLED, message=_WAS_TERMINATED)

    async def _last_change(self) -> float:
        latest = await self._client.workflow_service.get_workflow_execution_history_reverse(
            GetWorkflowExecutionHistoryReverseRequest(
                namespace=self._client.namespace,
                execution=RunId(workflow_id=names.config_id(self._pool)),
                maximum_page_size=1,
            ),
            retry=True,
        )
        return max((each.event_time.ToMilliseconds() / 1000 for each in latest.history.events), default=0)
