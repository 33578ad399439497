"""Hands each end to its webhook's backlog, and reads for that what it needs to know of jobs."""

from collections.abc import Callable
from datetime import timedelta
from typing import Protocol

from temporalio import activity
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import Priority, WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from mulligan.activities.control.outbox import Outbox
from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pages import markdown
from mulligan.engine.reports.announcement import WebhookCall, WebhookMessage, with_causes
from mulligan.engine.reports.webhook_backlog import BacklogState, SetKey

_UPDATE_TIMEOUT = timedelta(seconds=15)


class EndedJobReader(Protocol):
    async def failures_of(self, array: str, failed: int) -> list[JobRecord]: ...

    async def has_finished(self, job_set: SetKey) -> bool: ...


class BacklogActivities:
    def __init__(
        self, client: Client, pool: str, jobs: EndedJobReader, on_done: Callable[[str], None]
    ) -> None:
        self._client, self._pool, self._jobs, self._on_done = client, pool, jobs, on_done
        self._outbox: Outbox[WebhookMessage] = Outbox(self._add)

    @activity.defn(name=names.HAND_OVER_ACTIVITY)
    async def hand_over(self, call: WebhookCall) -> None:
        """Add an end to the backlog. While that is full this fails, and the end waits in its delivery."""
        delivery, end = str(activity.info().workflow_id), call.announcement
        if end.failed:
            end = with_causes(end, await self._jobs.failures_of(end.id, end.failed))
        try:
            await self._outbox.post(call.webhook, WebhookMessage(delivery_id=delivery, announcement=end))
        except WorkflowUpdateFailedError as error:
            raise ApplicationError(str(error.cause), category=ApplicationErrorCategory.BENIGN) from None
        self._on_done(delivery)

    @activity.defn(name=names.LOOK_AT_SET_ACTIVITY)
    async def look_at_set(self, job_set: SetKey) -> bool:
        return await self._jobs.has_finished(job_set)

    async def _add(self, webhook: str, ends: list[WebhookMessage]) -> None:
        backlog = self._client.get_workflow_handle(names.webhook_backlog_id(self._pool, webhook))
        if await rpc.if_open(
            backlog.execute_update(names.ADD_ENDS_UPDATE, ends, rpc_timeout=_UPDATE_TIMEOUT)
        ):
            return
        await self._client.start_workflow(
            names.WEBHOOK_BACKLOG_WORKFLOW,
            BacklogState(webhook=webhook),
            id=backlog.id,
            task_queue=names.webhook_task_queue(self._pool),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            # Or its tasks would wait behind those of a whole set's deliveries.
            priority=Priority(priority_key=1),
            static_summary=f"Webhook {markdown.text(webhook)}",
        )
        await backlog.execute_update(names.ADD_ENDS_UPDATE, ends, rpc_timeout=_UPDATE_TIMEOUT)
