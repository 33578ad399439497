"""Gives webhooks a worker of their own, so that an endpoint which hangs holds up nothing else."""

from temporalio.client import Client
from temporalio.worker import Interceptor, PollerBehaviorSimpleMaximum, Worker, WorkflowInterceptorClassInput

from mulligan.activities.control.webhooks import TRIES_AT_ONCE, WebhookActivities
from mulligan.engine import names
from mulligan.engine.spec.queue import MOST_WEBHOOKS
from mulligan.worker.sandbox import sandbox
from mulligan.workflows.webhook import KNOWN_CONFIG, LEARN_CONFIG, WebhookWorkflow


class ConfigSharing(Interceptor):
    def __init__(self, webhooks: WebhookActivities) -> None:
        self._webhooks = webhooks

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[KNOWN_CONFIG] = lambda: self._webhooks.config
        input.unsafe_extern_functions[LEARN_CONFIG] = self._webhooks.learn


def webhook_worker(client: Client, pool: str, webhooks: WebhookActivities) -> Worker:
    return Worker(
        client,
        task_queue=names.webhook_task_queue(pool),
        workflows=[WebhookWorkflow],
        activities=[webhooks.call_webhook],
        workflow_runner=sandbox(),
        max_cached_workflows=0,
        max_concurrent_workflow_tasks=4,
        max_concurrent_activities=MOST_WEBHOOKS * TRIES_AT_ONCE,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
    )
