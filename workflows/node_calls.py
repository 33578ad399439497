"""A job's calls to the node of one replica. `engine/attempt/node_calls.py` decides what follows each."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any, cast

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutType
from temporalio.exceptions import TimeoutError as ActivityTimeoutError

from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptRequest, Outcome, StopRequest, TimeLimitRequest
from mulligan.engine.attempt.node_calls import (
    CANCELLED_STOP_SECONDS,
    LATE_SECONDS,
    CallEnding,
    CallError,
    NodeCall,
    given_up_offline,
    offline_cancel_limit,
    pilot_ended,
    stopping_limit,
)
from mulligan.engine.attempt.pack import PackProgress
from mulligan.engine.job.instructions import CheckPack, SetTimeLimit
from mulligan.engine.job.live_attempt import LiveAttempt
from mulligan.engine.pages import job as job_page
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.durations import format_duration
from mulligan.workflows.common import NO_LIMIT, ONCE, UNTIL_DONE, wait_until, warn_on_failure

_MAYBE_OUTCOME: Any = Outcome | None
_MAYBE_PROGRESS: Any = PackProgress | None
# The SDK's own words: for a call that it ends as its worker shuts down, and for one that it cannot decode.
_SHUTDOWN_ERROR = "WorkerShutdown"
_UNDECODED = "Failed decoding arguments"


async def run_replica(request: AttemptRequest, attempt: LiveAttempt) -> Outcome:
    is_offline = request.spec.keep_running_offline
    if not (is_offline or attempt.grant.is_on_pilots):
        return await _call_until_outcome(request, attempt)
    calling = asyncio.create_task(_call_until_outcome(request, attempt))

    def is_over() -> bool:
        is_deleted = is_offline and request.node in attempt.deleted_nodes
        return calling.done() or is_deleted or request.node in attempt.ended_pilots

    # Silence ends an offline attempt only once its node is deleted, or the job is cancelled.
    await workflow.wait_condition(lambda: is_over() or (is_offline and attempt.stop_as is Ending.CANCELLED))
    await wait_until(is_over, workflow.time() + offline_cancel_limit(request))
    if calling.done():
        return calling.result()
    calling.cancel()
    if request.node in attempt.ended_pilots:
        # A call that ends just now can swallow the cancellation, and the next would outwait a lease.
        calling.add_done_callback(lambda _: calling.cancelled() or calling.exception())
        return pilot_ended(request, attempt.unheard_ends)
    with suppress(ActivityError, asyncio.CancelledError):
        await calling
    return given_up_offline(request, node_is_deleted=request.node in attempt.deleted_nodes)


async def stop_replica(request: AttemptRequest, ending: Ending) -> None:
    stop = StopRequest(id=request.id, ending=ending, node=request.node)
    with warn_on_failure(f"Node {request.node} was not told to stop an attempt", ActivityError):
        await _tell(request, names.STOP_ATTEMPT_ACTIVITY, stop, f"stop attempt {request.id.number}: {ending}")


async def tell_time_limit(request: AttemptRequest, change: SetTimeLimit) -> None:
    limit = TimeLimitRequest(id=request.id, seconds=change.seconds, number=change.number)
    summary = f"give attempt {request.id.number} {format_duration(change.seconds)}"
    with warn_on_failure(f"Node {request.node} was not told of a new time limit", ActivityError):
        await _tell(request, names.SET_TIME_LIMIT_ACTIVITY, limit, summary)


async def check_pack(instruction: CheckPack) -> PackProgress | None:
    request = instruction.request
    with warn_on_failure(f"Node {request.node} did not say how far a pack has come", ActivityError):
        return cast(
            PackProgress | None,
            await workflow.execute_activity(
                names.CHECK_PACK_ACTIVITY,
                instruction.check,
                result_type=_MAYBE_PROGRESS,
                task_queue=names.node_task_queue(request.pool, request.node, request.agent),
                schedule_to_close_timeout=timedelta(seconds=20),
                retry_policy=ONCE,
                summary="ask how far it has come",
            ),
        )
    return None


async def _tell(request: AttemptRequest, activity: str, message: object, summary: str) -> None:
    await workflow.execute_activity(
        activity,
        message,
        task_queue=names.node_task_queue(request.pool, request.node, request.agent),
        # An attempt outlasts any outage, so what it is told must too.
        schedule_to_close_timeout=NO_LIMIT,
        start_to_close_timeout=timedelta(seconds=10),
        retry_policy=UNTIL_DONE,
        summary=summary,
    )


async def _call_until_outcome(request: AttemptRequest, attempt: LiveAttempt) -> Outcome:
    step: NodeCall | Outcome = NodeCall.first(request)
    while isinstance(step, NodeCall):
        if step.pause_before:
            await workflow.sleep(step.pause_before)
        await _until_task_has_room(attempt)
        answer = await _call(step)
        if not isinstance(answer, CallError):
            step = answer if isinstance(answer, Outcome) else step.after(answer)
            continue
        workflow.logger.warning(f"A call to node {request.node} failed: {answer.cause}")
        give_up, step = step.reason_to_give_up(answer), step.after_error()
        # A patch that a replay has found missing stays so. With an id for each count, a job that was
        # looping before the patch gives up at its next error.
        if give_up and workflow.patched(f"{names.BOUNDS_CALL_ERRORS_PATCH}-{step.errors}"):
            if give_up.may_be_alive:
                await _stop_and_outwait(request, attempt)
            return give_up.outcome
    return step


async def _until_task_has_room(attempt: LiveAttempt) -> None:
    """Spread a large gang's calls over workflow tasks, since the server terminates a job at a larger task."""
    while not attempt.count_call(workflow.info().get_current_history_length()):
        if not workflow.patched(names.SPREADS_CALLS_PATCH):
            return
        # A timer is the way to a new workflow task.
        await workflow.sleep(0.001)


async def _stop_and_outwait(request: AttemptRequest, attempt: LiveAttempt) -> None:
    """Stop a replica, and wait out its lease. A cancelled job has no next attempt, so it need not wait."""

    def is_cancelled() -> bool:
        return attempt.stop_as is Ending.CANCELLED

    stopping = asyncio.create_task(stop_replica(request, Ending.LOST))
    if request.spec.keep_running_offline:
        await workflow.wait_condition(lambda: stopping.done() or is_cancelled())
    await wait_until(is_cancelled, workflow.time() + stopping_limit(request))
    if is_cancelled():
        await wait_until(stopping.done, workflow.time() + CANCELLED_STOP_SECONDS)


async def _call(call: NodeCall) -> Outcome | CallEnding | CallError:
    request, limit = call.request, timedelta(seconds=call.time_limit)
    late_from = workflow.time() + call.pick_up_within + LATE_SECONDS
    try:
        outcome: Outcome | None = await workflow.execute_activity(
            names.RUN_ATTEMPT_ACTIVITY,
            request,
            result_type=_MAYBE_OUTCOME,
            task_queue=names.node_task_queue(request.pool, request.node, request.agent),
            schedule_to_start_timeout=timedelta(seconds=call.pick_up_within),
            start_to_close_timeout=NO_LIMIT if request.is_repeat else limit,
            heartbeat_timeout=limit if request.is_repeat else None,
            retry_policy=ONCE,
            summary=job_page.attempt_label(request),
        )
    except ActivityError as error:
        match error.cause:
            case CancelledError():
                raise
            case ActivityTimeoutError(type=TimeoutType.SCHEDULE_TO_START):
                is_late = workflow.time() > late_from
                return CallEnding.NOT_PICKED_UP_IN_OUTAGE if is_late else CallEnding.NOT_PICKED_UP
            case ActivityTimeoutError():
                return CallEnding.TIMED_OUT
            case ApplicationError(type=kind) if kind in (names.DETACHED_ERROR, _SHUTDOWN_ERROR):
                return CallEnding.DETACHED
            case ApplicationError(message=message, cause=cause) if message == _UNDECODED:
                return CallError(str(cause or message), is_unreadable=True)
        return CallError(str(error.cause or error))
    return outcome or CallEnding.STILL_RUNNING
