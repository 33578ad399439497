"""Packs: one job that runs many indices of an array, one after another, under one grant."""

import operator
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome, Pack
from mulligan.engine.model import Model, Moment, json_bytes
from mulligan.engine.pool.messages import Grant, PackEstimate
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.quantities import disk_in

# What one pack's outcomes may take, since they end in one payload. Large results make a pack stop early.
_MOST_PACK_BYTES = 700_000
LONGEST_PACKED_JOB_SECONDS = 10.0
LONGEST_PACK_SECONDS = 60.0
_LARGEST_AUTO = 512
_SHORTEST_JOB = 0.01
_SHORTEST_PACK_SECONDS = 2.0


class PackedRun(Model):
    """The first attempt of an index."""

    node: str
    runtime: Runtime | None = None
    memory: int
    growth: Annotated[GrowthTerms | None, Field(alias="elastic")] = None
    outcome: Outcome
    inputs_digest: Annotated[str | None, Field(exclude_if=operator.not_)] = None

    def as_grant(self, job: str) -> Grant:
        """Make a grant that only fills in the job's record, since the attempt is over."""
        return Grant(
            job=job,
            attempt=1,
            placements=(Placement(self.node),),
            agents=(),
            first_address="",
            runtime=self.runtime,
            memory=self.memory,
            growth=self.growth,
            config_version=0,
            node_lost_after=0,
        )


class PackCheck(Model):
    """Asks a node how far a pack has come."""

    format: Literal[1] = 1
    id: AttemptId
    node: str
    # How many of this attempt's outcomes the pack already has.
    known: int
    # The positions of the indices to cancel first.
    cancel: tuple[int, ...] = ()
    # Whether to begin no further index.
    closes: bool = False


class PackProgress(Model):
    # The outcomes after those that were known.
    outcomes: tuple[Outcome, ...] = ()
    # Of the index after those, if it has begun.
    started_at: Moment | None = None
    running_seconds: float = 0
    # The position of the last index that may have begun. A later one that was cancelled never will.
    reached: int
    # No index after that one will begin.
    is_closed: bool = False


class PackNotes(Model):
    """What a pack knows besides its indices' outcomes."""

    # When the index after those began, if it runs.
    running_since: Moment | None = None
    # Set once it has let go of the indices after this position.
    last: int | None = None
    # The cancellations that have taken hold, and the positions of those that did so before a start.
    cancelled: Cancellations = Cancellations()
    skipped: tuple[int, ...] = ()
    # How often it has asked its node, and from when it would do so again for a reader.
    checks: int = 0
    next_look_at: Moment | None = None


def rest_of(pack: Pack, runs: Sequence[PackedRun], notes: PackNotes | None = None) -> Pack:
    """Return the indices that a pack's next attempt is to run."""
    end = notes.last + 1 if notes and notes.last is not None else pack.first + pack.count
    rest = range(pack.first + len(runs), end)
    return Pack(
        first=rest.start,
        count=len(rest),
        room=_MOST_PACK_BYTES - sum(json_bytes(run.outcome) for run in runs),
        cancelled=notes.cancelled.among(rest) if notes else Cancellations(),
    )


def was_misjudged(pack: int | Literal["auto"] | None, *, seconds: float, indices: int) -> bool:
    """Whether an automatic pack should give up its other indices, after these took so long."""
    return pack == "auto" and seconds > min(indices * LONGEST_PACKED_JOB_SECONDS, 2 * LONGEST_PACK_SECONDS)


def holds_others_up(pack: int | Literal["auto"] | None, *, seconds: float) -> bool:
    """Whether an automatic pack should give up its other indices, as one has been running for so long."""
    return pack == "auto" and seconds >= LONGEST_PACKED_JOB_SECONDS


def needs_agent_for_each_index(request: AttemptRequest) -> bool:
    """Whether an index has files to fetch, find, send or make room for, before the next may begin."""
    spec = request.spec
    has_files = spec.has_files or spec.inputs_digest or spec.stdin_digest
    return bool(has_files or spec.fingerprint or spec.image or disk_in(request.resources))


def auto_size(estimate: PackEstimate, first: int, left: int) -> int:
    """Choose a pack's size: half a slot's share of what is left, so that the slots finish together.

    Packs thus shrink. A size is a power of two that divides `first`, so an index's pack can be found from the
    index alone.
    """
    if estimate.seconds is None or estimate.seconds > LONGEST_PACKED_JOB_SECONDS:
        return 1
    seconds = max(estimate.seconds, _SHORTEST_JOB)
    share = left / (2 * max(estimate.slots, 1))
    wanted = min(max(share, _SHORTEST_PACK_SECONDS / seconds), LONGEST_PACK_SECONDS / seconds, _LARGEST_AUTO)
    size = 1
    while size * 2 <= wanted and first % (size * 2) == 0:
        size *= 2
    return size


def possible_firsts(pack: int | Literal["auto"], index: int) -> Iterator[int]:
    """Yield the indices at which the pack that holds an index may begin, the nearest first."""
    sizes = [2**power for power in range(_LARGEST_AUTO.bit_length())] if pack == "auto" else [pack]
    yield from dict.fromkeys(index - index % size for size in sizes)
