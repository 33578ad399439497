"""What an array's state machine asks its workflow to do. Each model here is also an activity's input."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import Pack
from mulligan.engine.job.dependencies import CheckPredecessors, HoldJobs, NotifyFollowers
from mulligan.engine.job.envelope import Envelope, UnpackedIndices
from mulligan.engine.job.instructions import Finish, Wait
from mulligan.engine.model import Model
from mulligan.engine.retry.manual import NewInputs, Overrides


class StartIndices(Model):
    envelope: Envelope
    indices: tuple[int, ...]
    packs: tuple[Pack, ...] = ()
    # Those of the indices that are to start cancelled.
    cancelled: Cancellations = Cancellations()


class StartUnpacked(Model):
    envelope: Envelope
    unpacked: Annotated[UnpackedIndices, Field(alias="loose")]
    cancelled: Cancellations = Cancellations()


class CancelInPack(Model):
    pack: str
    cancelled: Cancellations


class RetryJobs(Model):
    jobs: tuple[str, ...]
    failed_by: float
    # The overrides of each job, by its id.
    overrides: dict[str, Overrides] = Field(default_factory=dict)
    by: str | None = None
    # They had been cancelled, by a hold or a predecessor, and had not failed.
    resumes: bool = False


class ReprioritizeJobs(Model):
    jobs: tuple[str, ...]
    priority: float
    by: str | None = None


class SetTimeLimits(Model):
    jobs: list[str]
    seconds: float


class GiveInputs(Model):
    jobs: list[str]
    inputs: NewInputs


class CancelJobs(Model):
    jobs: list[str]
    by: str | None = None


@dataclass(frozen=True)
class AuditJobs:
    """An instruction: look these jobs up, and pass those that have closed to `handle_gone`."""

    jobs: list[str]


@dataclass(frozen=True)
class AskForEstimate:
    """Ask the pool how large a pack should be, and pass its answer to `handle_estimate`."""

    envelope: Envelope


ArrayInstruction = (
    StartIndices
    | StartUnpacked
    | RetryJobs
    | ReprioritizeJobs
    | SetTimeLimits
    | CancelJobs
    | CancelInPack
    | GiveInputs
    | HoldJobs
    | AuditJobs
    | AskForEstimate
    | CheckPredecessors
    | NotifyFollowers
    | Wait
    | Finish
)
