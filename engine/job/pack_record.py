"""A pack's record, and what a job or a pack tells its array as it ends."""

import operator
from typing import Annotated

from pydantic import Field

from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import without_result
from mulligan.engine.attempt.pack import PackedRun, PackNotes
from mulligan.engine.job.dependencies import HELD, RESUMABLE
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Decision


class PackEnded(Model):
    """What has become of a pack's indices, in all. A pack that goes on may tell this again and again."""

    succeeded: int
    # The indices that go on as ordinary jobs. At its end, any other that did not succeed was cancelled.
    unpacked: Annotated[tuple[int, ...], Field(alias="loose")]
    # The pack's size, which a stored report may lack.
    count: Annotated[int, Field(exclude_if=operator.not_)] = 0


class PackRecord(JobRecord):
    first: int
    count: int
    # The indices' attempts from `first` on, with no gap.
    runs: tuple[PackedRun, ...] = ()
    # None in a stored pack that tells of its indices only as it ends.
    notes: PackNotes | None = None

    @property
    def positions(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def cancelled(self) -> Cancellations:
        return self.notes.cancelled if self.notes else Cancellations()

    def run_of(self, index: int) -> PackedRun | None:
        if index < self.first + len(self.runs):
            return self.runs[index - self.first]
        if self._was_given_up_as_lost and not (self._was_let_go(index) or self.skips(index)):
            # The index may have run unheard, so it is for its own policy to say whether it runs again.
            last = self.attempts[-1]
            lost = without_result(Ending.LOST, f"It was in {self.id}, which was lost, and may have run.")
            return PackedRun(node=last.node, runtime=last.runtime, memory=last.memory_bytes, outcome=lost)
        return None

    def skips(self, index: int) -> bool:
        """Whether an index was cancelled in time never to start."""
        return bool(self.notes and index in self.notes.skipped)

    def is_unpacked(self, index: int) -> bool:
        if run := self.run_of(index):
            return run.outcome.failure is not None
        if self._was_let_go(index):
            return True
        return self.state.is_final and (self.state is not State.CANCELLED or self.reason == HELD)

    def state_of(self, index: int) -> State:
        """Return an index's state. One that has left has it only until it is a job."""
        if run := self.run_of(index):
            if run.outcome.failure:
                return State.BACKOFF
            return State.SUCCEEDED if run.outcome.succeeded else State.CANCELLED
        if self.is_unpacked(index):
            return State.QUEUED
        if self.state.is_final or self.skips(index):
            return State.CANCELLED
        if not self.notes:
            return self.state
        is_running = self.notes.running_since and index == self.first + len(self.runs)
        return State.RUNNING if is_running else State.QUEUED

    def attempts_of(self, index: int) -> int:
        if run := self.run_of(index):
            return int(run.outcome.ending is not Ending.CANCELLED or bool(run.outcome.started_at))
        return int(bool(self.notes) and self.state_of(index) is State.RUNNING)

    @property
    def ended(self) -> PackEnded:
        return PackEnded(
            succeeded=sum(run.outcome.succeeded for run in self.runs),
            unpacked=tuple(filter(self.is_unpacked, self.positions)),
            count=self.count if self.notes else 0,
        )

    @property
    def _was_given_up_as_lost(self) -> bool:
        is_given_up = self.state is State.FAILED if self.notes else self.reason == Decision.FAIL_FAST
        return bool(is_given_up and self.attempts and self.attempts[-1].subcategory == Ending.LOST)

    def _was_let_go(self, index: int) -> bool:
        return bool(self.notes and self.notes.last is not None and index > self.notes.last)


class IndexEnded(Model):
    """Tells an array that a member has ended, or that a pack has news. A pack gives its first index."""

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
