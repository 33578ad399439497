"""A pack's record, and what a job or a pack tells its array as it ends."""

from typing import Annotated

from pydantic import Field

from mulligan.engine.attempt.messages import without_result
from mulligan.engine.attempt.pack import PackedRun
from mulligan.engine.job.dependencies import HELD, RESUMABLE
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Decision


class PackEnded(Model):
    succeeded: int
    # The indices that go on as ordinary jobs. Any other that did not succeed was cancelled.
    unpacked: Annotated[tuple[int, ...], Field(alias="loose")]


class PackRecord(JobRecord):
    first: int
    count: int
    # The indices' attempts from `first` on, with no gap.
    runs: tuple[PackedRun, ...] = ()

    def run_of(self, index: int) -> PackedRun | None:
        if index < self.first + len(self.runs):
            return self.runs[index - self.first]
        if self.reason == Decision.FAIL_FAST and (last := self.attempts[-1]).subcategory == Ending.LOST:
            # The index may have run unheard, and must never be tried again.
            lost = without_result(Ending.LOST, f"It was in {self.id}, which was lost, and may have run.")
            return PackedRun(node=last.node, runtime=last.runtime, memory=last.memory_bytes, outcome=lost)
        return None

    def is_unpacked(self, index: int) -> bool:
        run = self.run_of(index)
        return (
            run.outcome.failure is not None
            if run
            else self.state is not State.CANCELLED or self.reason == HELD
        )

    @property
    def ended(self) -> PackEnded:
        return PackEnded(
            succeeded=sum(run.outcome.succeeded for run in self.runs),
            unpacked=tuple(filter(self.is_unpacked, range(self.first, self.first + self.count))),
        )


class IndexEnded(Model):
    """The report to an array that a job or a pack has ended. A pack gives its first index."""

    index: int
    state: State
    pack: PackEnded | None = None
    # Set if it is one for which `retry` brings the job back.
    reason: str | None = None
    # How many of its jobs took their work from the cache.
    cached: int = 0

    @classmethod
    def of(cls, record: JobRecord) -> "IndexEnded":
        reason = record.reason if record.reason in RESUMABLE else None
        if isinstance(record, PackRecord):
            cached = sum(bool(run.outcome.cached_from) for run in record.runs)
            return cls(
                index=record.first, state=record.state, pack=record.ended, reason=reason, cached=cached
            )
        return cls(
            index=record.index or 0, state=record.state, reason=reason, cached=bool(record.cached_from)
        )
