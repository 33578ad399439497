"""Packs: one job that runs many indices of an array, one after another, under one grant."""

from collections.abc import Iterator, Sequence
from typing import Literal

from mulligan.engine.job.node_messages import Outcome, Pack, without_result
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Decision

IN_PACK = "It is in the pack"
# What one pack's outcomes may take, since they end in one payload. Large results make a pack stop early.
_MOST_PACK_BYTES = 700_000
_LARGEST_AUTO = 512
_LONGEST_PACKED_JOB = 10.0
_SHORTEST_JOB = 0.01
_SHORTEST_PACK, _LONGEST_PACK = 2.0, 60.0


class PackedRun(Model):
    """The first attempt of an index."""

    node: str
    memory: int
    outcome: Outcome


class PackEnded(Model):
    succeeded: int
    # They go on as ordinary jobs. What is neither these nor a success was cancelled.
    loose: tuple[int, ...]


class PackRecord(JobRecord):
    first: int
    count: int
    # From `first` on, with no gap.
    runs: tuple[PackedRun, ...] = ()

    def run_of(self, index: int) -> PackedRun | None:
        if index < self.first + len(self.runs):
            return self.runs[index - self.first]
        if self.reason == Decision.FAIL_FAST and (last := self.attempts[-1]).subcategory == Ending.LOST:
            # It may have run unheard, and must never be tried again.
            lost = without_result(Ending.LOST, f"It was in {self.id}, which was lost, and may have run.")
            return PackedRun(node=last.node, memory=last.memory_bytes, outcome=lost)
        return None

    def is_loose(self, index: int) -> bool:
        run = self.run_of(index)
        return run.outcome.failure is not None if run else self.state is not State.CANCELLED

    @property
    def ended(self) -> PackEnded:
        return PackEnded(
            succeeded=sum(run.outcome.succeeded for run in self.runs),
            loose=tuple(filter(self.is_loose, range(self.first, self.first + self.count))),
        )


def rest_of(pack: Pack, runs: Sequence[PackedRun]) -> Pack:
    used = sum(len(run.outcome.model_dump_json()) for run in runs)
    return Pack(first=pack.first + len(runs), count=pack.count - len(runs), room=_MOST_PACK_BYTES - used)


class Advice(Model):
    """What the pool knows of an array's template, and how many of its jobs the fleet could run at once."""

    seconds: float | None
    slots: int


def auto_size(advice: Advice, first: int, left: int) -> int:
    """A pack takes half a slot's share of what is left, so packs shrink and the slots finish together.

    A size is a power of two that divides `first`, so an index's pack can be found from the index alone.
    """
    if advice.seconds is None or advice.seconds > _LONGEST_PACKED_JOB:
        return 1
    seconds = max(advice.seconds, _SHORTEST_JOB)
    share = left / (2 * max(advice.slots, 1))
    wanted = min(max(share, _SHORTEST_PACK / seconds), _LONGEST_PACK / seconds, _LARGEST_AUTO)
    size = 1
    while size * 2 <= wanted and first % (size * 2) == 0:
        size *= 2
    return size


def was_misjudged(pack: int | Literal["auto"] | None, *, seconds: float, indices: int) -> bool:
    """Whether an automatic pack should give up its other indices, after these took so long."""
    return pack == "auto" and seconds > min(indices * _LONGEST_PACKED_JOB, 2 * _LONGEST_PACK)


def possible_firsts(pack: int | Literal["auto"], index: int) -> Iterator[int]:
    """Where the pack that holds an index may begin, the nearest first."""
    sizes = [2**power for power in range(_LARGEST_AUTO.bit_length())] if pack == "auto" else [pack]
    yield from dict.fromkeys(index - index % size for size in sizes)
