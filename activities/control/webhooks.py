"""A control worker's part in webhooks: it starts a delivery when a job ends, and makes each try."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, WorkflowAlreadyStartedError

from mulligan.engine import names
from mulligan.engine.pages import markdown
from mulligan.engine.reports.announcement import Announcement, WebhookCall, body_of, webhook_for
from mulligan.engine.spec.config import Config

# Posts a body to a webhook, and returns what went wrong, in words that hold no part of its URL.
Endpoint = Callable[[dict[str, object]], Awaitable[str | None]]

# A limit for each webhook, so that an endpoint which hangs leaves the others their share of the worker.
TRIES_AT_ONCE = 16
_MOST_UNTRIED = 1_000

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
        self._under_way: Counter[str] = Counter()
        self._untried: deque[str] = deque(maxlen=_MOST_UNTRIED)

    def learn(self, config: Config) -> None:
        """Take in a configuration, unless its version is older than the one that is known."""
        if config.version >= self.config.version:
            added, self.config = config.webhooks - self.config.webhooks, config
            for webhook in sorted(added):
                if not self._endpoint_of(webhook):
                    log.error("A queue names a webhook, but %s", lack_of(webhook))

    async def until_all_tried(self) -> None:
        """Wait until each delivery started here has had its first try. For a pool's only worker."""
        while self._untried:
            await asyncio.sleep(0.02)

    @activity.defn(name=names.ANNOUNCE_ACTIVITY)
    async def announce(self, announcement: Announcement) -> None:
        if not (webhook := webhook_for(self.config, announcement.queue, announcement.state)):
            return
        self._untried.append(
            delivery := names.webhook_id(announcement.pool, str(activity.info().workflow_run_id))
        )
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                names.WEBHOOK_WORKFLOW,
                WebhookCall(webhook=webhook, announcement=announcement),
                id=delivery,
                task_queue=names.webhook_task_queue(announcement.pool),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                static_summary=f"Webhook {markdown.text(webhook)}, for {markdown.text(announcement.id)}",
            )

    @activity.defn(name=names.CALL_WEBHOOK_ACTIVITY)
    async def call_webhook(self, call: WebhookCall) -> None:
        delivery = str(activity.info().workflow_id)
        problem = await self._try(call, delivery)
        with suppress(ValueError):
            self._untried.remove(delivery)
        if problem:
            level = logging.WARNING if self._endpoint_of(call.webhook) else logging.ERROR
            log.log(
                level, "Webhook %s has yet to hear of %s: %s", call.webhook, call.announcement.id, problem
            )
            raise ApplicationError(problem, category=ApplicationErrorCategory.BENIGN)

    async def _try(self, call: WebhookCall, delivery: str) -> str | None:
        if not (endpoint := self._endpoint_of(call.webhook)):
            return lack_of(call.webhook)
        if self._under_way[call.webhook] >= TRIES_AT_ONCE:
            return f"it has not answered {TRIES_AT_ONCE} other calls yet."
        self._under_way[call.webhook] += 1
        try:
            return await endpoint(body_of(call.announcement, delivery))
        finally:
            self._under_way[call.webhook] -= 1
