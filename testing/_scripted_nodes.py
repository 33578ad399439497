"""Nodes whose attempts follow a script, in place of processes.

The server skips no time while an activity is out. So a job's calls to its node are answered inside its own
workflow, after a timer.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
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
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.attempt.error_line import with_error
from mulligan.engine.attempt.messages import (
    AttemptId,
    AttemptRequest,
    Outcome,
    StopRequest,
    TimeLimitRequest,
    pack_outcome,
)
from mulligan.engine.attempt.own_oom_report import reports_oom
from mulligan.engine.attempt.pack import PackCheck, PackProgress, was_misjudged
from mulligan.engine.attempt.result import with_result
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending, categorize, internal_failure
from mulligan.engine.simulation.ramped_node import Ramp, RampedNode, peak_by, time_past
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.durations import LONGEST
from mulligan.testing._scripted_memory import (
    FORGET_ACTIVITY,
    LOOK_ACTIVITY,
    LOOK_AGAIN_SIGNAL,
    ScriptedMemory,
    Seen,
)
from mulligan.testing._scripted_packs import ScriptedPack
from mulligan.workflows.common import wait_until

_LOSS_SIGNAL = "scripted_loss"
_KILLED, _TERMINATED = 137, 143


@dataclass(frozen=True)
class Behaviour:
    """What one attempt does, if its limits let it. With no ending, it runs until it is stopped."""

    ending: Ending | None = Ending.EXITED
    exit_code: int | None = 0
    needs_memory: int = 0
    # Memory over time from the start of the command, in place of `needs_memory`.
    ramp: Ramp = ()
    # Whether it takes its memory slowly enough to grow in place. An elastic one always does.
    grows: bool = False
    stderr: str = ""
    result: bytes = b""
    seconds_to_start: float = 0
    seconds: float = 0

    def grows_in(self, request: AttemptRequest) -> bool:
        return bool(request.growth and (self.grows or request.growth.is_elastic))

    def memory_limit(self, request: AttemptRequest) -> int:
        return request.memory_ceiling if self.grows_in(request) else request.first_memory_limit

    def passed_limit(self, request: AttemptRequest) -> tuple[Ending, int, float] | None:
        """Return how the node would end the attempt at a limit, with what exit code, and when."""
        if self.seconds_to_start > request.start_window:
            return Ending.START_TIMEOUT, _TERMINATED, request.start_window
        killed_at = time_past(self.ramp, self.memory_limit(request))
        if killed_at is not None and killed_at <= min(
            request.time_limit or LONGEST, self.seconds if self.ending else LONGEST
        ):
            return Ending.OOM, _KILLED, self.seconds_to_start + killed_at
        if request.time_limit and (self.seconds > request.time_limit or not self.ending):
            return Ending.TIMEOUT, _TERMINATED, self.seconds_to_start + request.time_limit
        if self.needs_memory > self.memory_limit(request):
            return Ending.OOM, _KILLED, self.seconds_to_start + self.seconds
        return None


class ScriptedRun(Model):
    seconds: float
    outcome: Outcome
    # When each index of a pack ends.
    ends: tuple[float, ...] = ()
    # Memory over time, from the attempt's start.
    ramp: tuple[tuple[float, int], ...] = ()
    # Whether its booking follows the ramp. A pack's never does.
    grows: bool = False


_RETIME_ACTIVITY = "scripted_time_limit"
_MAYBE_RUN: Any = ScriptedRun | None


def _scripted_run(request: AttemptRequest, behaviour: Behaviour, config: Config) -> ScriptedRun:
    ending, exit_code, limit = (
        behaviour.ending or Ending.EXITED,
        behaviour.exit_code,
        behaviour.memory_limit(request),
    )
    seconds = behaviour.seconds_to_start + (behaviour.seconds if behaviour.ending else LONGEST)
    if passed := behaviour.passed_limit(request):
        ending, exit_code, seconds = passed
    ramp = tuple(
        (behaviour.seconds_to_start + at, use) for at, use in behaviour.ramp or [(0, behaviour.needs_memory)]
    )
    outcome = Outcome(
        ending=ending,
        failure=categorize(
            ending,
            exit_code,
            behaviour.stderr,
            config.categories_at(request.config_version),
            reports_oom=not request.spec.states_memory and reports_oom(behaviour.stderr, exit_code),
        ),
        exit_code=exit_code,
        peak_memory=min(max(peak_by(ramp, seconds), behaviour.needs_memory), limit) or None,
    )
    outcome = with_error(outcome, behaviour.stderr, config.settings)
    return ScriptedRun(
        seconds=seconds,
        ramp=ramp,
        grows=behaviour.grows_in(request),
        outcome=with_result(outcome, behaviour.result) if outcome.succeeded else outcome,
    )


def _scripted_pack_run(request: AttemptRequest, runs: list[ScriptedRun]) -> ScriptedRun:
    ends: tuple[float, ...] = ()
    for end in accumulate(each.seconds for each in runs):
        ends += (end,)
        if was_misjudged(request.spec.pack, seconds=end, indices=len(ends)):
            break
    outcomes = [each.outcome for each in runs[: len(ends)]]
    return ScriptedRun(seconds=max(ends, default=0), outcome=pack_outcome(Ending.EXITED, outcomes), ends=ends)


class ScriptedNodes(Interceptor):
    """The scripted nodes. Give the control workers this interceptor, and `begin` as an activity."""

    def __init__(self, client: Client, script: Callable[[AttemptRequest], Behaviour]) -> None:
        self._client = client
        self._script = script
        self._runs: dict[AttemptId, ScriptedRun | None] = {}
        self._behaviours: dict[AttemptId, list[tuple[AttemptRequest, Behaviour]]] = {}
        self.memory = ScriptedMemory(client)
        self.away: set[str] = set()
        self.drains_at: dict[str, float] = {}
        self.requests: list[AttemptRequest] = []
        self.script_error: Exception | None = None

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _Inbound

    @activity.defn(name="scripted_attempt")
    async def begin(self, request: AttemptRequest, now: float) -> ScriptedRun | None:
        """Begin an attempt, and return its scripted run, or None if the node does not answer."""
        config = await read_config(self._client, request.pool)
        if request.id not in self._runs and request.node not in self.away:
            self.requests.append(request)
            try:
                self._behaviours[request.id] = [
                    (each, self._script(each)) for each in (request.indices() if request.pack else [request])
                ]
                run = self._runs[request.id] = self._within_walltime(
                    self._run_of(request, config), request, now
                )
                booked = request if run.grows else request.but(resources=request.booked, growth=None)
                self.memory.start(booked, run.ramp, run.seconds, now)
            except Exception as error:
                self.script_error = error
        return self._runs.get(request.id)

    @activity.defn(name=_RETIME_ACTIVITY)
    async def retime(self, request: AttemptRequest) -> ScriptedRun:
        """Return an attempt's run under the time limit that its request now has."""
        run = self._run_of(request, await read_config(self._client, request.pool))
        if ramped := self.memory.nodes[request.node].attempts.get(request.id):
            ramped.seconds = run.seconds
        return run

    def _within_walltime(self, run: ScriptedRun, request: AttemptRequest, now: float) -> ScriptedRun:
        left = max(self.drains_at.get(request.node, math.inf) - now, 0)
        if run.seconds <= left:
            return run
        if request.pack:
            done = sum(each <= left for each in run.ends)
            return run.but(
                seconds=left,
                ends=run.ends[:done],
                outcome=pack_outcome(Ending.DRAINED, run.outcome.packed[:done]),
            )
        stopped = Outcome(
            ending=Ending.WALLTIME, exit_code=_TERMINATED, failure=internal_failure(Ending.WALLTIME)
        )
        return run.but(seconds=left, outcome=stopped)

    def _run_of(self, request: AttemptRequest, config: Config) -> ScriptedRun:
        runs = [
            _scripted_run(each.but(time_limit=request.time_limit), behaviour, config)
            for each, behaviour in self._behaviours[request.id]
        ]
        return _scripted_pack_run(request, runs) if request.pack else runs[0]

    async def lose(self, node: str) -> None:
        self.away.add(node)
        self.memory.nodes[node] = RampedNode(self.memory.nodes[node].room.memory)
        for request in self.requests:
            if request.node == node and self._runs.get(request.id):
                self._runs[request.id] = None
                await rpc.if_open(
                    self._client.get_workflow_handle(request.id.job).signal(_LOSS_SIGNAL, request.id)
                )


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        self._calls = _Calls(outbound)
        super().init(self._calls)

    async def execute_workflow(self, input: Any) -> Any:
        workflow.set_signal_handler(_LOSS_SIGNAL, self._calls.lose)
        workflow.set_signal_handler(LOOK_AGAIN_SIGNAL, self._calls.look_again)
        return await super().execute_workflow(input)


class _Calls(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor) -> None:
        super().__init__(next)
        self._cut_short: dict[AttemptId, Ending] = {}
        self._must_look: set[AttemptId] = set()
        self._new_limits: dict[AttemptId, float] = {}
        self._packs: dict[AttemptId, ScriptedPack] = {}

    def lose(self, attempt: AttemptId) -> None:
        self._cut_short[attempt] = Ending.LOST

    def look_again(self, attempt: AttemptId) -> None:
        self._must_look.add(attempt)

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        answers: dict[str, Callable[[Any], Awaitable[object]]] = {
            names.RUN_ATTEMPT_ACTIVITY: lambda _: self._run(input),
            names.STOP_ATTEMPT_ACTIVITY: self._stop,
            names.SET_TIME_LIMIT_ACTIVITY: self._set_time_limit,
            names.CHECK_PACK_ACTIVITY: self._check_pack,
        }
        if input.activity not in answers:
            return super().start_activity(input)
        answer = answers[input.activity](*input.args)
        return cast(workflow.ActivityHandle[Any], asyncio.ensure_future(answer))

    async def _set_time_limit(self, request: TimeLimitRequest) -> None:
        self._new_limits[request.id] = request.seconds

    async def _check_pack(self, check: PackCheck) -> PackProgress | None:
        if check.id in self._cut_short or not (pack := self._packs.get(check.id)):
            return None
        return pack.check(check, workflow.time())

    async def _stop(self, request: StopRequest) -> None:
        self._cut_short.setdefault(request.id, request.ending)

    async def _run(self, call: StartActivityInput) -> Outcome:
        [request] = call.args
        run: ScriptedRun | None = await workflow.execute_local_activity(
            "scripted_attempt",
            args=[request, workflow.time()],
            result_type=_MAYBE_RUN,
            start_to_close_timeout=timedelta(seconds=30),
        )
        if not run:
            await _time_out(call.schedule_to_start_timeout, TimeoutType.SCHEDULE_TO_START)
        start = workflow.time()
        if request.pack:
            return await self._run_pack(call, run)
        seen = await self._wait_out(request, run, start, call.summary) if run.seconds or run.grows else Seen()
        while seen is None:
            run = await self._retimed(request)
            seen = await self._wait_out(request, run, start, call.summary)
        ending = await self._ending_unless_lost(call)
        outcome = run.outcome
        if ending := seen.ending or (ending if run.seconds or seen.paused_seconds else None):
            exit_code = _KILLED if seen.ending else _TERMINATED
            failure = categorize(ending, exit_code, "", ErrorCategories())
            peak = seen.peak if run.grows else 0
            outcome = Outcome(ending=ending, exit_code=exit_code, failure=failure, peak_memory=peak or None)
        return outcome.but(paused_seconds=seen.paused_seconds)

    async def _run_pack(self, call: StartActivityInput, run: ScriptedRun) -> Outcome:
        [request], start = call.args, workflow.time()
        pack, spared = ScriptedPack(request, start), 0.0
        self._packs[request.id] = pack

        def is_woken() -> bool:
            return request.id in {*self._cut_short, *self._new_limits} or pack.seconds_spared != spared

        while request.id not in self._cut_short:
            run = await self._retimed(request) if request.id in self._new_limits else run
            pack.follow(run.outcome.packed, run.ends)
            spared = pack.seconds_spared
            if not (run.seconds and await wait_until(is_woken, start + run.seconds - spared, call.summary)):
                break
        pack.follow(run.outcome.packed, run.ends)
        outcomes = self._packs.pop(request.id).outcomes_by(workflow.time())
        if request.id in self._cut_short or spared:
            await _ask_node(FORGET_ACTIVITY, request)
        ending = await self._ending_unless_lost(call)
        return pack_outcome(ending if ending and run.seconds else run.outcome.ending, outcomes)

    async def _retimed(self, request: AttemptRequest) -> ScriptedRun:
        run: ScriptedRun = await workflow.execute_local_activity(
            _RETIME_ACTIVITY,
            request.but(time_limit=self._new_limits.pop(request.id)),
            result_type=ScriptedRun,
            start_to_close_timeout=timedelta(seconds=30),
        )
        return run

    async def _ending_unless_lost(self, call: StartActivityInput) -> Ending | None:
        if (ending := self._cut_short.get(call.args[0].id)) is Ending.LOST:
            await _time_out(call.heartbeat_timeout or call.start_to_close_timeout, TimeoutType.HEARTBEAT)
        return ending

    async def _wait_out(
        self, request: AttemptRequest, run: ScriptedRun, start: float, summary: str | None
    ) -> Seen | None:
        """Wait until an attempt has run its course, gives way or is cut short. None means a new limit."""

        def is_woken() -> bool:
            return request.id in {*self._cut_short, *self._must_look, *self._new_limits}

        seen = await _ask_node(LOOK_ACTIVITY, request) if run.grows else Seen(next_look=start + run.seconds)
        while (until := seen.next_look) is not None:
            was_woken = await wait_until(is_woken, until, summary)
            self._must_look.discard(request.id)
            if request.id in self._cut_short:
                return await _ask_node(FORGET_ACTIVITY, request)
            if request.id in self._new_limits:
                return None
            seen = await _ask_node(LOOK_ACTIVITY, request, 0 if was_woken else until) if run.grows else Seen()
        return seen


async def _ask_node(activity_name: str, request: AttemptRequest, not_before: float = 0) -> Seen:
    seen: Seen = await workflow.execute_local_activity(
        activity_name,
        args=[request, max(workflow.time(), not_before)],
        result_type=Seen,
        start_to_close_timeout=timedelta(seconds=30),
    )
    return seen


async def _time_out(after: timedelta | None, kind: TimeoutType) -> NoReturn:
    """Time a call out as the server would, for a node that is silent."""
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
