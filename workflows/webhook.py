"""Tells a queue's webhook that a job or an array has ended, from a workflow of its own."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from mulligan.activities.control.webhook_backlogs import BacklogActivities
from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.engine import names
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import Record
from mulligan.engine.reports.announcement import WebhookCall, announcement_of, webhook_for
from mulligan.engine.spec.config import Config
from mulligan.workflows.common import UNTIL_DONE

# The functions by which a workflow reaches its worker's copy of the configuration. The test kit has none.
KNOWN_CONFIG, LEARN_CONFIG = "mulligan.known_config", "mulligan.learn_config"
_LONGEST_DELIVERY = timedelta(hours=24)
_BACKOFF = RetryPolicy(initial_interval=timedelta(seconds=2), maximum_interval=timedelta(minutes=10))


@workflow.defn(name=names.WEBHOOK_WORKFLOW)
class WebhookWorkflow:
    """One end's delivery to the backlog. Its id keeps the end from being told twice."""

    @workflow.run
    async def run(self, call: WebhookCall) -> None:
        try:
            await workflow.execute_activity_method(
                BacklogActivities.hand_over,
                call,
                start_to_close_timeout=timedelta(seconds=30),
                schedule_to_close_timeout=_LONGEST_DELIVERY,
                retry_policy=_BACKOFF,
            )
        except ActivityError:
            workflow.logger.error("Gave up telling webhook %s of %s.", call.webhook, call.announcement.id)
            raise


def share_config(config: Config) -> None:
    """Give this worker a new configuration, so that a job submitted right after is announced under it."""
    if not workflow.unsafe.is_replaying() and (learn := workflow.extern_functions().get(LEARN_CONFIG)):
        learn(config)


class Announcer:
    """The announcer of a job's end, which leaves nothing in the history if no webhook hears of it.

    The worker's configuration differs from one replay to the next, so it is asked only when the job really
    ends, and only once. A yes leaves the patch's marker, which is all that a replay goes by.
    """

    def __init__(self, envelope: Envelope) -> None:
        self._pool = envelope.pool
        self._is_done = envelope.array is not None

    async def announce(self, record: Record) -> None:
        if self._is_done or not record.state.is_final:
            return
        self._is_done = True
        if (workflow.unsafe.is_replaying() or _is_heard(record)) and workflow.patched(names.ANNOUNCES_PATCH):
            await workflow.execute_local_activity_method(
                WebhookActivities.announce,
                announcement_of(self._pool, record, workflow.now()),
                start_to_close_timeout=timedelta(seconds=60),
                retry_policy=UNTIL_DONE,
                summary="tell the webhook",
            )


def _is_heard(record: Record) -> bool:
    known_config = workflow.extern_functions().get(KNOWN_CONFIG)
    return bool(known_config and webhook_for(known_config(), record.queue, record.state))
