"""One webhook's backlog: a shell over its state machine. It makes every call, so one pace holds for all."""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from mulligan.activities.control.webhook_backlogs import BacklogActivities
from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.engine import names
from mulligan.engine.reports.announcement import WebhookMessage
from mulligan.engine.reports.webhook_backlog import (
    BacklogState,
    LookAtSet,
    Reply,
    Send,
    WaitUntil,
    WebhookBacklog,
)
from mulligan.workflows.common import ONCE, wait_until, warn_on_failure

# Its worker caches no workflow, so each task replays the whole run.
_MOST_EVENTS, _MOST_HISTORY_BYTES = 200, 2 << 20


@workflow.defn(name=names.WEBHOOK_BACKLOG_WORKFLOW)
class WebhookBacklogWorkflow:
    @workflow.init
    def __init__(self, state: BacklogState) -> None:
        self._backlog = WebhookBacklog(state, workflow.time())
        self._has_news = False

    @workflow.run
    async def run(self, state: BacklogState) -> None:
        while instruction := self._backlog.step(workflow.time()):
            self._has_news = False
            match instruction:
                case Send(message):
                    await self._send(message)
                case LookAtSet():
                    await self._look(instruction)
                case WaitUntil(until):
                    await wait_until(lambda: self._has_news, until)
            info = workflow.info()
            if (
                info.get_current_history_length() >= _MOST_EVENTS
                or info.get_current_history_size() >= _MOST_HISTORY_BYTES
            ):
                workflow.continue_as_new(self._backlog.state)

    @workflow.update(name=names.ADD_ENDS_UPDATE)
    def add_ends(self, ends: list[WebhookMessage]) -> None:
        for each in ends:
            self._backlog.handle_end(each, workflow.time())
        self._has_news = True

    @add_ends.validator
    def require_room(self, ends: list[WebhookMessage]) -> None:
        if self._backlog.is_full:
            raise ApplicationError(f"the backlog of webhook {self._backlog.webhook} is full.")

    @workflow.signal(name=names.FLUSH_SIGNAL)
    def flush(self) -> None:
        self._backlog.handle_flush(workflow.time())
        self._has_news = True

    @workflow.query(name=names.FIRST_TRY_QUERY)
    def has_first_try_by(self, time: float) -> bool:
        return self._backlog.has_first_try_by(time)

    async def _send(self, message: WebhookMessage) -> None:
        webhook, reply = self._backlog.webhook, Reply(problem="its worker stopped during the call.")
        with warn_on_failure(f"A call to webhook {webhook} was cut short", ActivityError):
            reply = await workflow.execute_activity_method(
                WebhookActivities.send_message,
                args=[webhook, message],
                start_to_close_timeout=timedelta(seconds=20),
                retry_policy=ONCE,
            )
        if self._backlog.handle_reply(reply, workflow.time()):
            workflow.logger.error("Gave up telling webhook %s of %s.", webhook, message.subject)

    async def _look(self, look: LookAtSet) -> None:
        has_finished = False
        with warn_on_failure("Could not look a job set up", ActivityError):
            has_finished = await workflow.execute_activity_method(
                BacklogActivities.look_at_set,
                look.job_set,
                start_to_close_timeout=timedelta(seconds=5),
                retry_policy=ONCE,
            )
        self._backlog.handle_look(look.key, has_finished, workflow.time())
