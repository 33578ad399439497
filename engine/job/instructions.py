"""What a job's state machine asks its shell to do. It gives one instruction at a time."""

from dataclasses import dataclass

from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.attempt.pack import PackCheck
from mulligan.engine.job.dependencies import CheckPredecessors, NotifyFollowers
from mulligan.engine.job.pack_record import IndexEnded
from mulligan.engine.pool.messages import Ask, Failed, Idle, Running
from mulligan.engine.retry.failure import Ending


@dataclass(frozen=True)
class Post:
    """Send the pool an update."""

    update: Ask | Running | Failed | Idle
    # The shell may wait a moment for the grant, and hand it straight back.
    awaits_grant: bool = False


@dataclass(frozen=True)
class StartAttempt:
    """Start each replica on its node, and later pass its outcome to `handle_outcome`."""

    requests: list[AttemptRequest]


@dataclass(frozen=True)
class StopAttempt:
    """Tell these replicas to stop. Their outcomes still come."""

    requests: list[AttemptRequest]
    ending: Ending


@dataclass(frozen=True)
class SetTimeLimit:
    """Tell these replicas of a new time limit. Of several that arrive, the highest `number` counts."""

    requests: list[AttemptRequest]
    seconds: float
    number: int


@dataclass(frozen=True)
class CheckPack:
    """Ask a pack's node how far it has come, and later pass the answer, or None, to `handle_progress`."""

    request: AttemptRequest
    check: PackCheck


@dataclass(frozen=True)
class ReportToArray:
    array: str
    ended: IndexEnded


@dataclass(frozen=True)
class Wait:
    """Wait for as long as the machine `is_waiting`. If `until` comes first, call its `handle_timeout`."""

    until: float | None


@dataclass(frozen=True)
class Finish:
    """Close the workflow if the record is final, and otherwise continue it as new."""


JobInstruction = (
    Post
    | StartAttempt
    | StopAttempt
    | SetTimeLimit
    | CheckPack
    | ReportToArray
    | CheckPredecessors
    | NotifyFollowers
    | Wait
    | Finish
)
