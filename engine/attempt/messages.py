"""What a job asks of a node, and what the node reports."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue

from mulligan.engine import names
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.model import Model, Moment, json_bytes, without_defaults
from mulligan.engine.retry.failure import Ending, Failure, categorize, internal_failure
from mulligan.engine.retry.plan import FailedAttempt
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import MEMORY, Amounts

# Each of a gang's 256 replicas may have one.
MOST_MESSAGE_BYTES = 2000


class AttemptId(Model):
    job: str
    # Temporal lets an id be used again. With the time, it names one job for good.
    submitted_at: Moment
    number: int
    rank: int = 0


class Pack(Model):
    first: int
    count: int
    # The bytes that its outcomes may still take.
    room: int = 0
    # The indices that are not to start.
    cancelled: Annotated[Cancellations, Field(exclude_if=operator.not_)] = Cancellations()
    # Whether it asks its node how far it has come, and tells its array. A stored pack may not.
    reports_progress: Annotated[bool, Field(exclude_if=operator.not_)] = False

    @property
    def positions(self) -> range:
        return range(self.first, self.first + self.count)


class AttemptRequest(Model):
    format: Literal[1] = 1
    id: AttemptId
    pool: str
    # Without its name, a spec would be named after its program.
    spec: Annotated[JobSpec, without_defaults("name")]
    index: int | None = None
    caller: str | None = None
    signature: str | None = None
    pack: Pack | None = None
    node: str
    agent: str
    resources: Amounts
    growth: Annotated[GrowthTerms | None, Field(alias="elastic")] = None
    gpus: tuple[int, ...] = ()
    first_address: str
    time_limit: float | None = None
    # Who submitted the job, and so owns the jobs that it submits.
    owner: Annotated[str | None, Field(exclude_if=operator.not_)] = None
    start_window: float
    config_version: int
    node_lost_after: float
    last_call_within: float = 0
    # Earlier attempts that a node handed back before anything ran.
    handed_back: int = 0
    is_repeat: bool = False
    # An earlier call answered that it was running. This proof of a start outlasts all of the node's files.
    was_running: bool = False

    @property
    def memory_ceiling(self) -> int:
        return self.growth.ceiling if self.growth else self.resources[MEMORY]

    @property
    def first_memory_limit(self) -> int:
        """The request, unless a learned booking is larger or the node is smaller."""
        return min(max(self.resources[MEMORY], self.booked[MEMORY]), self.memory_ceiling)

    @property
    def booked(self) -> Amounts:
        """The resources that must be free for the attempt to start."""
        return self.resources | {MEMORY: self.growth.booking} if self.growth else self.resources

    @property
    def lost_after(self) -> float:
        """The silence after which the job gives the attempt up."""
        return LONGEST if self.spec.keep_running_offline else self.node_lost_after

    @property
    def lease_length(self) -> float:
        """The time from the last heartbeat until the node pauses the attempt, less than `lost_after`."""
        return self.lost_after * 0.9

    def indices(self) -> Iterator["AttemptRequest"]:
        """Yield a request for each index of a pack: always attempt 1, whichever attempt the pack is on."""
        assert self.pack
        array = self.id.job.rpartition(".")[0]
        for position in self.pack.positions:
            index = self.spec.index_ranges[position]
            attempt = self.id.but(job=names.index_id(array, index), number=1)
            yield self.but(id=attempt, index=index, pack=None, handed_back=0)


class StopRequest(Model):
    format: Literal[1] = 1
    id: AttemptId
    ending: Ending
    node: str = ""


class TimeLimitRequest(Model):
    format: Literal[1] = 1
    id: AttemptId
    seconds: float
    number: int


class Foresight(Model):
    """A job's answer to a node that asks whether an ending would be followed by another attempt."""

    goes_on: bool
    # The failure as a round would get it, if that has the last word.
    unless_policy_fails: FailedAttempt | None = None


def _shortened(message: object) -> object:
    """Shorten a message, keeping both ends, since a cause comes after the long path that it is about."""
    if not isinstance(message, str):
        return message
    # A file's name may hold bytes that are not text.
    text = short = message.encode(errors="replace").decode()
    kept = MOST_MESSAGE_BYTES // 2
    while json_bytes(short) > MOST_MESSAGE_BYTES:
        kept = min(kept, len(text) // 2) * 9 // 10
        short = f"{text[:kept]} [...] {text[-kept:]}"
    return short


class Outcome(Model):
    format: Literal[1] = 1
    ending: Ending
    failure: Failure | None = None
    exit_code: int | None = None
    peak_memory: int | None = None
    enforcement: str | None = None
    message: Annotated[str | None, BeforeValidator(_shortened)] = None
    error: str | None = None
    cpu_seconds: float | None = None
    paused_seconds: Annotated[float | None, Field(exclude_if=operator.not_)] = None
    was_entered: Annotated[bool, Field(exclude_if=operator.not_)] = False
    # Of memory, if it ran long enough to be sampled.
    mean_booking: Annotated[int | None, Field(exclude_if=operator.not_)] = None
    # When the checkpoint that it began with was last written.
    checkpoint_saved_at: Annotated[Moment | None, Field(exclude_if=operator.not_)] = None
    scratch: str | None = None
    started_at: Moment | None = None
    finished_at: Moment | None = None
    result: JsonValue = None
    outputs: Outputs | None = None
    # The command ran to its end and left none, so an earlier attempt's are not the job's.
    left_no_outputs: Annotated[bool, Field(exclude_if=operator.not_)] = False
    # The job whose work it took, in place of running.
    cached_from: Annotated[str | None, Field(exclude_if=operator.not_)] = None
    # What had no room for the pod, if a cluster handed the lease back.
    returned_by: Annotated[Literal["node", "namespace"] | None, Field(alias="rebuffedBy")] = None
    # The outcomes of a pack's indices, from its first on.
    packed: tuple["Outcome", ...] = ()

    @property
    def succeeded(self) -> bool:
        return (self.ending, self.exit_code, self.failure) == (Ending.EXITED, 0, None)


def without_result(ending: Literal[Ending.RETURNED, Ending.LOST, Ending.REFUSED], message: str) -> Outcome:
    return Outcome(ending=ending, failure=internal_failure(ending), message=message)


def total_cpu_seconds(outcomes: Iterable[Outcome]) -> float | None:
    known = [each.cpu_seconds for each in outcomes if each.cpu_seconds is not None]
    return round(sum(known), 3) if known else None


def pack_outcome(ending: Ending, outcomes: Sequence[Outcome], message: str | None = None) -> Outcome:
    """Combine indices' outcomes into their pack's, which succeeds if it ran them all, however they ended."""
    exit_code = 0 if ending is Ending.EXITED else None
    return Outcome(
        ending=ending,
        exit_code=exit_code,
        failure=categorize(ending, exit_code, "", ErrorCategories()),
        peak_memory=max((each.peak_memory or 0 for each in outcomes), default=0) or None,
        cpu_seconds=total_cpu_seconds(outcomes),
        enforcement=outcomes[0].enforcement if outcomes else None,
        message=message,
        packed=tuple(outcomes),
    )
