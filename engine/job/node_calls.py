"""How a job calls its node until it has an outcome, and when it counts the attempt as lost or returned.

Temporal never retries a call. The job makes another, and the node attaches that to the same attempt.
"""

from dataclasses import dataclass
from enum import Enum, auto

from mulligan.engine.job.lease import first_call_limit, silence_limit
from mulligan.engine.job.node_messages import AttemptRequest, Outcome, without_result
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.durations import format_duration

_PICK_UP_SECONDS = 30.0
_CALLS_WITHOUT_PAUSE = 2


class CallEnding(Enum):
    """How a call ended that brought no outcome."""

    STILL_RUNNING = auto()
    NOT_PICKED_UP = auto()
    TIMED_OUT = auto()
    FAILED = auto()


@dataclass(frozen=True)
class NodeCall:
    request: AttemptRequest
    pick_up_within: float
    # Earlier calls in a row that ended before their time limit.
    early_ends: int = 0

    @classmethod
    def first(cls, request: AttemptRequest) -> "NodeCall":
        return cls(request, min(_PICK_UP_SECONDS, request.node_lost_after))

    @property
    def time_limit(self) -> float:
        """For the whole of a first call, and between the heartbeats of a repeat."""
        limit = silence_limit if self.request.is_repeat else first_call_limit
        return limit(self.request.node_lost_after)

    @property
    def pause_before(self) -> float:
        longest = silence_limit(self.request.node_lost_after) / 2
        return min(self.early_ends, longest) if self.early_ends > _CALLS_WITHOUT_PAUSE else 0

    def after(self, ending: CallEnding) -> "NodeCall | Outcome":
        """Only a node that takes no call is given up. If it never took the first, nothing has run."""
        request = self.request
        if ending is CallEnding.NOT_PICKED_UP and request.is_repeat:
            lost_after = format_duration(request.node_lost_after)
            return without_result(Ending.LOST, f"Node {request.node} was silent for {lost_after}.")
        if ending is CallEnding.NOT_PICKED_UP:
            return without_result(Ending.RETURNED, f"Node {request.node} did not pick the job up.")
        repeat = request.but(is_repeat=True)
        if ending is CallEnding.TIMED_OUT:
            return NodeCall(repeat, request.lost_after - self.time_limit)
        return NodeCall(repeat, request.lost_after, self.early_ends + 1)


def stop_call_limit(request: AttemptRequest) -> float:
    """If a stop has not arrived by then, the node is lost, and the attempt's lease stops it."""
    return request.lost_after * 2 + _PICK_UP_SECONDS


def offline_cancel_limit(request: AttemptRequest) -> float:
    """How long a cancelled `keepRunningOffline` job still waits for its node."""
    return request.spec.grace_period + request.node_lost_after


def given_up_offline(request: AttemptRequest, *, node_is_deleted: bool) -> Outcome:
    return without_result(
        Ending.LOST, f"Node {request.node} was {'deleted' if node_is_deleted else 'silent'}."
    )
