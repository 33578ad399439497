"""Packs: one job that runs many indices of an array, one after another, under one grant."""

from collections.abc import Sequence
from typing import Annotated, Literal

from mulligan.engine.job.node_messages import Outcome, Pack, without_result
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, json_bytes
from mulligan.engine.pool.messages import Grant
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Decision
from mulligan.engine.scheduling.bookings import Seat
from mulligan.engine.scheduling.elastic import ElasticTerms
from mulligan.engine.spec.base import IF_USED

IN_PACK = "It is in the pack"
# What one pack's outcomes may take, since they end in one payload. Large results make a pack stop early.
_MOST_PACK_BYTES = 700_000
LONGEST_PACKED_JOB_SECONDS = 10.0
LONGEST_PACK_SECONDS = 60.0


class PackedRun(Model):
    """The first attempt of an index."""

    node: str
    memory: int
    elastic: Annotated[ElasticTerms | None, IF_USED] = None
    outcome: Outcome

    def as_grant(self, job: str) -> Grant:
        """It only fills in the record, since the attempt is over."""
        return Grant(
            job=job,
            attempt=1,
            seats=(Seat(self.node),),
            agents=(),
            first_address="",
            memory=self.memory,
            elastic=self.elastic,
            config_version=0,
            node_lost_after=0,
        )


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


def is_in_pack(record: JobRecord) -> bool:
    return (record.message or "").startswith(IN_PACK)


def rest_of(pack: Pack, runs: Sequence[PackedRun]) -> Pack:
    used = sum(json_bytes(run.outcome) for run in runs)
    return Pack(first=pack.first + len(runs), count=pack.count - len(runs), room=_MOST_PACK_BYTES - used)


def was_misjudged(pack: int | Literal["auto"] | None, *, seconds: float, indices: int) -> bool:
    """Whether an automatic pack should give up its other indices, after these took so long."""
    return pack == "auto" and seconds > min(indices * LONGEST_PACKED_JOB_SECONDS, 2 * LONGEST_PACK_SECONDS)
