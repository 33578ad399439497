"""What is known of a job. This is the JSON that users read, so a field here is permanent."""

import operator
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from mulligan.engine import names
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment, Number
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.index_ranges import IndexRanges, indices_in
from mulligan.engine.spec.matrix import Params
from mulligan.engine.spec.node import Runtime


class Replica(Model):
    rank: int
    node: str
    exit_code: int | None = None
    peak_memory_bytes: int | None = None
    started_at: Moment | None = None
    finished_at: Moment | None = None


class Attempt(Model):
    number: int
    node: str
    runtime: Runtime | None = None
    memory_bytes: int
    memory_reason: str | None = None
    peak_memory_bytes: int | None = None
    # How far it may grow in place. `memory_bytes` stays its request.
    memory_limit_bytes: int | None = None
    # The request, once an attempt that passed it has ended.
    grew_from_bytes: int | None = None
    # Set for an elastic attempt.
    booked_memory_bytes: int | None = None
    # Set for an attempt that grew or was elastic, if its node has measured it.
    mean_booking_bytes: Annotated[int | None, Field(exclude_if=operator.not_)] = None
    # Someone ran a shell in it, so its peak may not be the command's.
    was_entered: Annotated[bool, Field(exclude_if=operator.not_)] = False
    memory_enforcement: str | None = None
    disk_bytes: Annotated[int | None, Field(exclude_if=operator.not_)] = None
    time_limit_seconds: Number | None = None
    start_window_seconds: Number | None = None
    exit_code: int | None = None
    category: str | None = None
    subcategory: str | None = None
    message: str | None = None
    error: str | None = None
    decision: Decision | None = None
    delay_seconds: Number | None = None
    policy: str | None = None
    rule: int | None = None
    retries_left: int | None = None
    round: str | None = None
    started_at: Moment | None = None
    finished_at: Moment | None = None
    replicas: tuple[Replica, ...] | None = None
    gpu_ids: tuple[int, ...] | None = None
    scratch: str | None = None
    # The total of all the attempt's processes, in all its replicas.
    cpu_seconds: Number | None = None
    # The longest that a replica was paused, for room or for its node's silence.
    paused_seconds: Number | None = None
    # When the checkpoint that it began with was last written. It is known once the attempt has ended.
    checkpoint_saved_at: Annotated[Moment | None, Field(exclude_if=operator.not_)] = None
    # The first few jobs that were stopped to make room for it, and the job that it was stopped for.
    preempted: tuple[str, ...] | None = None
    preempted_by: str | None = None
    requeued_by: str | None = None
    # Names the list of the files that were sent with it.
    inputs_digest: str | None = None

    @property
    def is_elastic(self) -> bool:
        return self.booked_memory_bytes is not None


class _CommonRecord(Model):
    """What a job's record and an array's have in common."""

    id: str
    name: str
    queue: str
    job_set_id: str
    priority: Number = 0
    state: State = State.QUEUED
    reason: str | None = None
    message: str | None = None
    submitted_at: Moment
    submitted_by: str | None = None
    # Who last did each.
    cancelled_by: str | None = None
    retried_by: str | None = None
    reprioritized_by: str | None = None
    # The time limit that it was given after its submission.
    new_time_limit_seconds: Annotated[Number | None, Field(exclude_if=operator.not_)] = None


class JobRecord(_CommonRecord):
    index: int | None = None
    attempts: tuple[Attempt, ...] = ()
    result: Any = None
    params: Params | None = None
    # How the numbers among them were typed, where they print otherwise, as 1e-3 does.
    spellings: dict[str, str] | None = None
    outputs: Outputs | None = None
    # The job whose outputs and result it took, in place of running.
    cached_from: str | None = None
    # Set while the job waits for something other than room.
    waits_for: Literal["predecessors", "time", "pack"] | None = None

    @property
    def params_as_typed(self) -> dict[str, str]:
        return {name: str(value) for name, value in (self.params or {}).items()} | (self.spellings or {})


class ArrayRecord(_CommonRecord):
    state: State = State.RUNNING
    size: int
    # The array's index ranges, unless they count from 0.
    indices: str | None = None
    # How many of the array's first indices have been made into jobs.
    started: int = 0
    succeeded: int = 0
    # How many of those took their work from the cache.
    cached: Annotated[int, Field(exclude_if=operator.not_)] = 0
    failed: int = 0
    cancelled: int = 0
    # How many of those `retry` can bring back, once it has ended.
    resumable: Annotated[int, Field(exclude_if=operator.not_)] = 0
    waits_for: Annotated[Literal["predecessors", "time"] | None, Field(exclude_if=operator.not_)] = None

    @property
    def index_ranges(self) -> IndexRanges:
        return indices_in(self.indices, self.size)

    def job_id(self, position: int) -> str:
        return names.index_id(self.id, self.index_ranges[position])

    def job_ids(self, positions: Iterable[int]) -> list[str]:
        return list(map(self.job_id, positions))

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """An empty tuple. This and `result` let a program read an array's record like a job's."""
        return ()

    @property
    def result(self) -> Any:
        return None


Record = JobRecord | ArrayRecord


class JobFailedError(MulliganError):
    """A job failed for good, or was cancelled."""

    def __init__(self, message: str, record: Record) -> None:
        super().__init__(message, record)
        self.record = record

    def __str__(self) -> str:
        return str(self.args[0])
