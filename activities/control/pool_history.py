"""Reads what a closed run of a pool began with and was told, from its history."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.pool.inbox import messages_in, skip_if_unreadable
from mulligan.engine.pool.messages import Delivery
from mulligan.engine.pool.recovery import Fact, FinishedRound
from mulligan.engine.pool.revision import Replacement
from mulligan.engine.pool.snapshot import PoolStart, Snapshot
from mulligan.engine.retry.round import RoundInput, RoundResult

_MOST_RUNS_READ = 10


@dataclass
class PoolHistory:
    revision: int
    started_at: float
    # The run before it, if it names one.
    previous: str | None
    snapshot_of_format_1: bytes | None = None
    snapshot: Snapshot | None = None
    parts_read: list[bytes] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    # When each job was last granted room.
    granted_at: dict[str, float] = field(default_factory=dict)
    last_failure: str | None = None
    # Whether the run ended while its task was failing.
    has_failed: bool = False
    errors: list[str] = field(default_factory=list)

    @property
    def parts(self) -> list[bytes]:
        """The parts of its snapshot that the run had loaded."""
        return [*self.parts_read, *filter(None, [self.snapshot.inline if self.snapshot else None])]

    @property
    def has_whole_snapshot(self) -> bool:
        if self.snapshot:
            return len(self.parts_read) >= len(self.snapshot.stored)
        return bool(self.snapshot_of_format_1)


async def histories_up_to(client: Client, pool: str, last_run: str) -> list[PoolHistory]:
    """Read a pool's runs, oldest first, from the latest with a snapshot. Skip those past retention."""
    histories: list[PoolHistory] = []
    run: str | None = last_run
    while run and len(histories) < _MOST_RUNS_READ and (history := await _read(client, pool, run)):
        histories.insert(0, history)
        if history.has_whole_snapshot:
            break
        run = history.previous or await _run_before(client, pool, history.started_at)
    return histories


async def _run_before(client: Client, pool: str, started_at: float) -> str | None:
    """Find the run that came before, since a stored run may not say which run it follows."""
    runs = client.list_workflows(f"WorkflowId = '{names.pool_id(pool)}'", limit=_MOST_RUNS_READ * 2)
    try:
        starts = [
            (run.start_time.timestamp(), run.run_id) async for run in runs if run.id == names.pool_id(pool)
        ]
    except RPCError as error:
        if error.status == RPCStatusCode.UNIMPLEMENTED:
            return None
        raise
    # The index may round a time.
    return max((each for each in starts if each[0] < started_at - 0.01), default=(0, None))[1]


async def _read(client: Client, pool: str, run: str) -> PoolHistory | None:
    if not await rpc.describe(client, names.pool_id(pool), run):
        return None
    events = (await client.get_workflow_handle(names.pool_id(pool), run_id=run).fetch_history()).events
    if client.data_converter.payload_codec:
        for event in events:
            for _, value in getattr(event, str(event.WhichOneof("attributes"))).ListFields():
                if isinstance(value, Payloads):
                    await rpc.decode(client, value)
    return pool_history_of(events)


def pool_history_of(events: Sequence[HistoryEvent]) -> PoolHistory:
    started = events[0].workflow_execution_started_event_attributes
    history = PoolHistory(
        names.revision_of(started.task_queue.name),
        _seconds(events[0]),
        started.continued_execution_run_id or None,
    )
    for event in events:
        with skip_if_unreadable(f"event {event.event_id} of an earlier run", history.errors):
            _add(history, event, events)
    return history


def _add(history: PoolHistory, event: HistoryEvent, events: Sequence[HistoryEvent]) -> None:
    """Add what one event says to the history. An event's id is its position in `events`, from 1."""
    match event.WhichOneof("attributes"):
        case "workflow_execution_started_event_attributes":
            for argument in event.workflow_execution_started_event_attributes.input.payloads[1:2]:
                if history.revision == 1:
                    history.snapshot_of_format_1 = argument.data
                else:
                    start = PoolStart.model_validate_json(argument.data)
                    history.snapshot, history.previous = start.snapshot, start.replaces or history.previous
        case "workflow_execution_signaled_event_attributes":
            signal = event.workflow_execution_signaled_event_attributes
            if signal.signal_name == names.INBOX_SIGNAL:
                messages = messages_in(_data(signal.input), history.errors)
                history.facts += (Fact(_seconds(event), each) for each in messages)
        case "child_workflow_execution_completed_event_attributes":
            child = event.child_workflow_execution_completed_event_attributes
            started = events[
                child.initiated_event_id - 1
            ].start_child_workflow_execution_initiated_event_attributes
            if child.workflow_type.name == names.ROUND_WORKFLOW:
                work = RoundInput.model_validate_json(_data(started.input))
                result = RoundResult.model_validate_json(_data(child.result))
                history.facts.append(Fact(_seconds(event), FinishedRound(work, result)))
        case "activity_task_scheduled_event_attributes":
            scheduled = event.activity_task_scheduled_event_attributes
            if scheduled.activity_type.name == names.DELIVER_ACTIVITY:
                answers = Delivery.model_validate_json(_data(scheduled.input)).answers
                history.granted_at |= {each.job: _seconds(event) for each in answers if each.kind == "grant"}
        case "activity_task_completed_event_attributes":
            done = event.activity_task_completed_event_attributes
            kind = events[
                done.scheduled_event_id - 1
            ].activity_task_scheduled_event_attributes.activity_type.name
            if kind == names.RECOVER_POOL_ACTIVITY:
                history.snapshot = Snapshot.model_validate_json(_data(done.result))
            elif kind == names.READ_PART_ACTIVITY:
                history.parts_read.append(_data(done.result))
        case "workflow_task_failed_event_attributes":
            failed = event.workflow_task_failed_event_attributes
            if failed.cause != WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND:
                history.last_failure = _failure_text(failed.failure) or WorkflowTaskFailedCause.Name(
                    failed.cause
                )
        case "workflow_task_timed_out_event_attributes":
            history.last_failure = "its task timed out"
        case "workflow_execution_failed_event_attributes":
            history.last_failure = _failure_text(event.workflow_execution_failed_event_attributes.failure)
            history.has_failed = True
        case "workflow_execution_terminated_event_attributes":
            details = _data(event.workflow_execution_terminated_event_attributes.details)
            history.has_failed = details == to_json(Replacement.FAILING.name)


def _failure_text(failure: Failure) -> str:
    kind = failure.application_failure_info.type
    return ": ".join(filter(None, (kind, failure.message, failure.cause.message)))


def _data(payloads: Payloads) -> bytes:
    return payloads.payloads[0].data if payloads.payloads else b""


def _seconds(event: HistoryEvent) -> float:
    return event.event_time.ToNanoseconds() / 1e9
