"""Nodes whose attempts follow a script, in place of processes.

The server skips no time while an activity is out. So a job's calls to its node are answered inside its own
workflow, after a timer.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Any, NoReturn, cast

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ActivityError, TimeoutType
from temporalio.exceptions import TimeoutError as ActivityTimeoutError
from temporalio.worker import (
    Interceptor,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.job.node_messages import AttemptId, Order, Outcome, StopOrder, pack_outcome
from mulligan.engine.job.pack import was_misjudged
from mulligan.engine.job.result import with_result
from mulligan.engine.model import Model, moment
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.quantities import MEMORY
from mulligan.workflows.common import wait_until

_LOSS_SIGNAL = "scripted_loss"
_KILLED, _TERMINATED = 137, 143


@dataclass(frozen=True)
class Behaviour:
    """What one attempt does, if its limits let it. With no ending, it runs until it is stopped."""

    ending: Ending | None = Ending.EXITED
    exit_code: int | None = 0
    needs_memory: int = 0
    stderr: str = ""
    result: bytes = b""
    seconds_to_start: float = 0
    seconds: float = 0

    def passed_limit(self, order: Order) -> tuple[Ending, int, float] | None:
        """How the node would end it, with what exit code, and when."""
        if self.seconds_to_start > order.start_window:
            return Ending.START_TIMEOUT, _TERMINATED, order.start_window
        if order.time_limit and (self.seconds > order.time_limit or not self.ending):
            return Ending.TIMEOUT, _TERMINATED, self.seconds_to_start + order.time_limit
        if self.needs_memory > order.resources[MEMORY]:
            return Ending.OOM, _KILLED, self.seconds_to_start + self.seconds
        return None


class Course(Model):
    seconds: float
    outcome: Outcome
    # When each index of a pack ends.
    ends: tuple[float, ...] = ()


_MAYBE_COURSE: Any = Course | None


def _course(order: Order, behaviour: Behaviour, categories: ErrorCategories) -> Course:
    ending, exit_code, limit = behaviour.ending or Ending.EXITED, behaviour.exit_code, order.resources[MEMORY]
    seconds = behaviour.seconds_to_start + (behaviour.seconds if behaviour.ending else LONGEST)
    if passed := behaviour.passed_limit(order):
        ending, exit_code, seconds = passed
    outcome = Outcome(
        ending=ending,
        failure=categorize(ending, exit_code, behaviour.stderr, categories),
        exit_code=exit_code,
        peak_memory=min(behaviour.needs_memory, limit) or None,
    )
    return Course(
        seconds=seconds, outcome=with_result(outcome, behaviour.result) if outcome.succeeded else outcome
    )


def _pack_course(order: Order, courses: list[Course]) -> Course:
    ends: tuple[float, ...] = ()
    for end in accumulate(each.seconds for each in courses):
        ends += (end,)
        if was_misjudged(order.spec.pack, seconds=end, indices=len(ends)):
            break
    outcomes = [each.outcome for each in courses[: len(ends)]]
    return Course(seconds=max(ends, default=0), outcome=pack_outcome(Ending.EXITED, outcomes), ends=ends)


def _timed(course: Course, start: float) -> list[Outcome]:
    """A pack's outcomes so far, as a node would give them."""
    spans = pairwise(start + each for each in (0, *course.ends))
    return [
        outcome.but(started_at=moment(began), finished_at=moment(ended))
        for outcome, (began, ended) in zip(course.outcome.packed, spans, strict=True)
        if ended <= workflow.time() + 0.001
    ]


class ScriptedNodes(Interceptor):
    """Give it to the control workers, and `begin` as one of their activities."""

    def __init__(self, client: Client, script: Callable[[Order], Behaviour]) -> None:
        self._client = client
        self._script = script
        self._courses: dict[AttemptId, Course | None] = {}
        self.away: set[str] = set()
        self.orders: list[Order] = []
        self.script_error: Exception | None = None

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _Inbound

    @activity.defn(name="scripted_attempt")
    async def begin(self, order: Order) -> Course | None:
        """None if the node does not answer."""
        categories = (await rpc.read_config(self._client, order.pool)).categories_at(order.config_version)
        if order.id not in self._courses and order.node not in self.away:
            self.orders.append(order)
            try:
                courses = [
                    _course(each, self._script(each), categories)
                    for each in (order.indices() if order.pack else [order])
                ]
                self._courses[order.id] = _pack_course(order, courses) if order.pack else courses[0]
            except Exception as error:
                self.script_error = error
        return self._courses.get(order.id)

    async def lose(self, node: str) -> None:
        self.away.add(node)
        for order in self.orders:
            if order.node == node and self._courses.get(order.id):
                self._courses[order.id] = None
                await rpc.if_open(
                    self._client.get_workflow_handle(order.id.job).signal(_LOSS_SIGNAL, order.id)
                )


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._calls = _Calls(outbound)
        super().init(self._calls)

    async def execute_workflow(self, input: Any) -> Any:
        workflow.set_signal_handler(_LOSS_SIGNAL, self._calls.lose)
        return await super().execute_workflow(input)


class _Calls(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor) -> None:
        super().__init__(next)
        self._cut_short: dict[AttemptId, Ending] = {}

    def lose(self, attempt: AttemptId) -> None:
        self._cut_short[attempt] = Ending.LOST

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        if input.activity not in (names.RUN_ATTEMPT_ACTIVITY, names.STOP_ATTEMPT_ACTIVITY):
            return super().start_activity(input)
        answer = self._run(input) if input.activity == names.RUN_ATTEMPT_ACTIVITY else self._stop(*input.args)
        return cast(workflow.ActivityHandle[Any], asyncio.ensure_future(answer))

    async def _stop(self, order: StopOrder) -> None:
        self._cut_short.setdefault(order.id, order.ending)

    async def _run(self, call: StartActivityInput) -> Outcome:
        [order] = call.args
        course: Course | None = await workflow.execute_local_activity(
            "scripted_attempt", order, result_type=_MAYBE_COURSE, start_to_close_timeout=timedelta(seconds=30)
        )
        if not course:
            await _time_out(call.schedule_to_start_timeout, TimeoutType.SCHEDULE_TO_START)
        start = workflow.time()
        if course.seconds:
            await wait_until(lambda: order.id in self._cut_short, start + course.seconds, call.summary)
        if (ending := self._cut_short.get(order.id)) is Ending.LOST:
            await _time_out(call.heartbeat_timeout or call.start_to_close_timeout, TimeoutType.HEARTBEAT)
        if order.pack:
            return pack_outcome(ending if ending and course.seconds else Ending.EXITED, _timed(course, start))
        if ending and course.seconds:
            failure = categorize(ending, _TERMINATED, "", ErrorCategories())
            return Outcome(ending=ending, exit_code=_TERMINATED, failure=failure)
        return course.outcome


async def _time_out(after: timedelta | None, kind: TimeoutType) -> NoReturn:
    """As the server would, for a node that is silent."""
    await workflow.sleep(after or 0)
    raise ActivityError(
        "The node is silent.",
        scheduled_event_id=0,
        started_event_id=0,
        identity="",
        activity_type=names.RUN_ATTEMPT_ACTIVITY,
        activity_id="",
        retry_state=None,
    ) from ActivityTimeoutError("The call timed out.", type=kind, last_heartbeat_details=[])
