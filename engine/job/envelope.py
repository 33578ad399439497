"""The input of a job's workflow."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from mulligan.engine import names
from mulligan.engine.attempt.cache import CachedWork
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import Pack
from mulligan.engine.attempt.pack import PackedRun, PackNotes
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.model import Model, Moment
from mulligan.engine.retry.manual import NewInputs, Overrides
from mulligan.engine.retry.plan import AttemptParams, RetryCounts
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.base import Name, PoolName, Spec
from mulligan.engine.spec.job import JobSpec

# This follows an array's id among predecessors or followers, where jobs of the same index are tied.
SAME_INDEX = ".*"


def linked_id(job_id: str, field: str) -> str:
    return job_id + SAME_INDEX if field == "afterEach" else job_id


class Progress(Model):
    """What a job carries over when it continues as new."""

    record: JobRecord
    params: Annotated[AttemptParams, Field(alias="terms")]
    counts: Annotated[RetryCounts, Field(alias="spent")] = RetryCounts()
    tried_nodes: tuple[str, ...] = ()
    # The nodes that handed the job back since it last ran.
    returns: tuple[str, ...] = ()
    # Set while the pool may size the job. After that its policy does.
    sizing: Sizing | None = None
    slept: Annotated[float, Field(alias="rested")] = 0
    keeps_request: bool = False
    sequence: int = 0
    packed: tuple[PackedRun, ...] = ()
    pack_notes: PackNotes | None = None
    awaited: tuple[str, ...] = ()


class UnpackedIndices(Model):
    """Indices that have left a pack, and are yet to become jobs."""

    pack: int
    indices: tuple[int, ...]
    # The pack was held before it ran them. Any others go on even in a hold, since they may have failed.
    is_held: bool = False


class CountedOfPack(Model):
    """What an array has already counted of a pack that goes on."""

    succeeded: int = 0
    # A bitmap of the indices that have left it, counted from its first.
    unpacked: str = ""


class ArrayProgress(Model):
    record: ArrayRecord
    unfinished: tuple[int, ...] = ()
    retries: tuple[int, ...] = ()
    # Stands in for `retries`, when that list would not fit in a payload.
    retry_bitmap: str = ""
    # Jobs that failed by this time are the ones to retry. One that has failed again since stays failed.
    retry_up_to: float = 0
    # The overrides, each with the bitmap of the retries that it is for.
    retry_overrides: tuple[tuple[Overrides, str], ...] = ()
    # False once it has been cancelled. A retry does not bring back the indices that were never made.
    makes_jobs: bool = True
    # The size of each unfinished pack, by its first index.
    packs: dict[int, int] = Field(default_factory=dict)
    unpacked: Annotated[tuple[UnpackedIndices, ...], Field(alias="loose")] = ()
    awaited: tuple[str, ...] = ()
    # Why it starts no more jobs, and how many had failed when it was last told to go on.
    held: str | None = None
    earlier_failures: int = 0
    # Bitmaps of the jobs that a hold or a predecessor cancelled, and of those that are now to run again.
    stalled: str = ""
    resuming: str = ""
    counted: dict[int, CountedOfPack] = Field(default_factory=dict)
    cancelled: Cancellations = Cancellations()


class Envelope(Spec):
    format: Literal[1] = 1
    pool: PoolName = names.DEFAULT_POOL
    spec: JobSpec
    signature: str | None = None
    # Unset when no client of ours has checked the job, which its workflow then does.
    submitted_at: Moment | None = None
    submitted_by: Name | None = None
    # The ids of the jobs that `after` names, and of those whose `after` names this one.
    predecessors: tuple[str, ...] = ()
    followers: tuple[str, ...] = ()
    # The positions of the predecessors that may end in any way, and of those that must not succeed.
    may_fail: tuple[int, ...] = ()
    must_fail: tuple[int, ...] = ()
    # Among jobs submitted together, which then keep the order of their file.
    position: int = 0
    # The `run` on the node's own machine whose environment the job gets.
    caller: str | None = None
    array: str | None = None
    index: int | None = None
    pack: Pack | None = None
    # In place of the spec's, for a job whose array had its limit changed.
    time_limit: float | None = None
    # The attempt that a pack made for this index, if the index has left its pack.
    packed_run: PackedRun | None = None
    # The workflow that hears of its end, if its set has `maxFailures` or a schedule.
    set_run: str | None = None
    # What its submitter found in the cache, by index. A job that is of no array counts as 0.
    cached: dict[int, CachedWork] = Field(default_factory=dict)
    progress: Progress | None = None
    array_progress: ArrayProgress | None = None

    @property
    def is_array(self) -> bool:
        return self.spec.array is not None and self.index is None and self.pack is None

    @property
    def workflow_type(self) -> str:
        return names.ARRAY_WORKFLOW if self.is_array else names.JOB_WORKFLOW

    @property
    def earlier_predecessors(self) -> list[str]:
        """The predecessors that were submitted before this job, and so are named by their ids."""
        named = {linked_id(job, field) for field, jobs in self.spec.awaited.items() for job in jobs}
        return [each for each in self.predecessors if each in named]

    @property
    def optional_predecessors(self) -> set[str]:
        """The predecessors that need not succeed."""
        return self._predecessors_at(self.may_fail) | self.failing_predecessors

    @property
    def failing_predecessors(self) -> set[str]:
        return self._predecessors_at(self.must_fail)

    def _predecessors_at(self, positions: Iterable[int]) -> set[str]:
        return {self.predecessors[each] for each in positions if 0 <= each < len(self.predecessors)}

    @property
    def new_inputs(self) -> NewInputs | None:
        """What `with_inputs` was last given."""
        if not self.spec.has_new_inputs:
            return None
        return NewInputs(
            digest=self.spec.inputs_digest, signature=self.signature, may_cache=bool(self.spec.fingerprint)
        )

    def with_inputs(self, inputs: NewInputs | None) -> "Envelope":
        if not inputs:
            return self
        spec = self.spec.but(inputs_digest=inputs.digest, has_new_inputs=True)
        if not inputs.may_cache:
            spec = spec.but(fingerprint=None)
        return self.but(spec=spec, signature=inputs.signature, cached={})

    def with_cached_of(self, indices: Iterable[int]) -> "Envelope":
        return self.but(cached={each: self.cached[each] for each in indices if each in self.cached})

    def own_links(self, ids: Iterable[str]) -> list[str]:
        """Resolve the links by index. They are for an array's jobs, and nothing to the array itself."""
        return [
            names.index_id(each.removesuffix(SAME_INDEX), self.index or 0)
            if each.endswith(SAME_INDEX)
            else each
            for each in ids
            if self.index is not None or not each.endswith(SAME_INDEX)
        ]

    @property
    def is_unchecked(self) -> bool:
        return not (self.submitted_at or self.progress or self.array_progress)

    def as_input(self) -> dict[str, Any]:
        """Dump the envelope without its defaults, so a field that a job does not use is never stored."""
        fields = self.model_dump(mode="json", exclude_none=True, exclude_defaults=True)
        # Without its name, a spec would be named after its program.
        return fields | {"format": self.format, "spec": fields["spec"] | {"name": self.spec.name}}


def open_input(arguments: Sequence[object], workflow_type: str) -> Envelope:
    """Parse and check a workflow's input, which a program in any language may have written."""
    if len(arguments) != 1 or not isinstance(fields := arguments[0], dict) or "spec" not in fields:
        raise InputError('the input is one JSON object, such as {"spec": {"command": "echo hello"}}.')
    if "format" in fields and isinstance(fields["spec"], dict):
        # Our clients fill resources in and leave defaults out, so these do not show what the owner wrote.
        fields = fields | {"spec": {"statesCpu": False, "statesMemory": True} | fields["spec"]}
    envelope = from_fields(Envelope, fields)
    if envelope.workflow_type != workflow_type:
        raise InputError(
            f"a spec {'with' if envelope.is_array else 'without'} `array` needs {envelope.workflow_type}."
        )
    if envelope.spec.schedule:
        raise InputError("spec.schedule: a workflow is one run. Create a Temporal Schedule that starts it.")
    if envelope.is_unchecked and (field := next(reversed(envelope.spec.awaited), None)):
        ended = "succeeded" if field == "after" else "ended"
        raise InputError(f"spec.{field}: it names jobs of a file. Start this job when those have {ended}.")
    return envelope
