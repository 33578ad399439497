"""A control worker's part in webhooks: it starts a delivery when a job ends, and makes each try."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.pages import markdown
from mulligan.engine.reports.announcement import (
    Announcement,
    WebhookCall,
    WebhookMessage,
    body_of,
    webhook_for,
)
from mulligan.engine.reports.webhook_backlog import Reply
from mulligan.engine.spec.config import Config

Endpoint = Callable[[dict[str, object]], Awaitable[Reply]]

_MOST_FOLLOWED = 1_000

log = logging.getLogger(__name__)


def lack_of(webhook: str) -> str:
    return (
        f"this control worker has no URL for webhook {webhook}, so nobody is told. "
        f"Start it with --webhook {webhook}=file:PATH."
    )


class WebhookActivities:
    def __init__(self, client: Client, endpoint_of: Callable[[str], Endpoint | None]) -> None:
        self._client, self._endpoint_of = client, endpoint_of
        # The configuration as this worker last saw it, so that no job's end costs a call to read it.
        self.config = Config()
        self._on_their_way: deque[str] = deque(maxlen=_MOST_FOLLOWED)

    def learn(self, config: Config) -> None:
        """Take in a configuration, unless its version is older than the one that is known."""
        if config.version >= self.config.version:
            added, self.config = config.webhooks - self.config.webhooks, config
            for webhook in sorted(added):
                if not self._endpoint_of(webhook):
                    log.error("A queue names a webhook, but %s", lack_of(webhook))

    async def until_all_tried(self, pool: str, deadline: float) -> None:
        """Wait for each end's first try, unless a pause outlasts the deadline. For a pool's only worker."""

        async def flush(webhook: str) -> None:
            backlog = self._client.get_workflow_handle(names.webhook_backlog_id(pool, webhook))
            if await rpc.if_open(backlog.signal(names.FLUSH_SIGNAL)):
                while await backlog.query(names.FIRST_TRY_QUERY, deadline):
                    await asyncio.sleep(0.1)

        while self._on_their_way:
            await asyncio.sleep(0.02)
        await for_each(filter(self._endpoint_of, self.config.webhooks), flush)

    def handed_over(self, delivery: str) -> None:
        with suppress(ValueError):
            self._on_their_way.remove(delivery)

    @activity.defn(name=names.ANNOUNCE_ACTIVITY)
    async def announce(self, announcement: Announcement) -> None:
        await self.start_delivery(announcement, str(activity.info().workflow_run_id))

    async def start_delivery(self, end: Announcement, job_run: str) -> None:
        if not (webhook := webhook_for(self.config, end.queue, end.state, end.reason)):
            return
        if (delivery := names.webhook_id(end.pool, job_run)) not in self._on_their_way:
            self._on_their_way.append(delivery)
        try:
            await self._client.start_workflow(
                names.WEBHOOK_WORKFLOW,
                WebhookCall(webhook=webhook, announcement=end),
                id=delivery,
                task_queue=names.webhook_task_queue(end.pool),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                static_summary=f"Webhook {markdown.text(webhook)}, for {markdown.text(end.id)}",
            )
        except WorkflowAlreadyStartedError:
            self.handed_over(delivery)

    @activity.defn(name=names.SEND_MESSAGE_ACTIVITY)
    async def send_message(self, webhook: str, message: WebhookMessage) -> Reply:
        endpoint = self._endpoint_of(webhook)
        reply = await endpoint(body_of(message)) if endpoint else Reply(problem=lack_of(webhook))
        if reply.problem:
            level = logging.WARNING if endpoint else logging.ERROR
            log.log(level, "Webhook %s has yet to hear of %s: %s", webhook, message.subject, reply.problem)
        return reply
