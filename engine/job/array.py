"""An array: it makes its indices into jobs, a window at a time."""

from itertools import islice

from mulligan.engine.job.awaiting import DEPENDENCY_FAILED, Awaiting, PredecessorEnded
from mulligan.engine.job.beginning import first_record
from mulligan.engine.job.envelope import ArrayProgress, Envelope
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, stored_moment

DEFAULT_WINDOW = 1_000
WIDEST_WINDOW = 10_000
_MOST_STARTED_AT_ONCE = 200


class IndexEnded(Model):
    index: int
    state: State


class RetryIndices(Model):
    indices: tuple[int, ...]
    failed_by: float


class Array:
    def __init__(self, array_id: str, envelope: Envelope, now: float) -> None:
        spec, job = envelope.spec, first_record(array_id, envelope, now)
        progress = envelope.array_progress or ArrayProgress(
            record=ArrayRecord(
                id=array_id,
                name=job.name,
                queue=job.queue,
                job_set_id=job.job_set_id,
                priority=job.priority,
                submitted_at=job.submitted_at,
                submitted_by=job.submitted_by,
                size=spec.array or 1,
            ),
            awaited=envelope.predecessors,
        )
        self._envelope = envelope
        self._window = min(spec.max_parallel or DEFAULT_WINDOW, WIDEST_WINDOW)
        self.record = progress.record
        self.unfinished = dict.fromkeys(progress.unfinished)
        self.retries = dict.fromkeys(progress.retries)
        self.retry_up_to = progress.retry_up_to
        self._makes_jobs = progress.makes_jobs
        self.is_cancelled = False
        self.awaiting = Awaiting(progress.awaited)
        if self.awaiting.jobs:
            self._follow_predecessors()

    @property
    def is_awaiting(self) -> bool:
        return bool(self.awaiting.jobs) and not self.is_cancelled

    def hear_of_predecessor(self, ended: PredecessorEnded) -> None:
        if self.is_awaiting:
            self.awaiting.hear(ended)
            self._follow_predecessors()

    def _follow_predecessors(self) -> None:
        self.is_cancelled = bool(self.awaiting.setback)
        self.record = self.record.but(
            state=State.QUEUED if self.awaiting.jobs else State.RUNNING, message=self.awaiting.words
        )

    @property
    def _room(self) -> int:
        if self.is_cancelled or self.is_awaiting:
            return 0
        return min(self._window - len(self.unfinished), _MOST_STARTED_AT_ONCE)

    @property
    def can_retry(self) -> bool:
        return bool(self.retries) and self._room > 0

    @property
    def is_finished(self) -> bool:
        return not (self.is_awaiting or self.unfinished or self.startable or self.can_retry)

    def retry(self, request: RetryIndices) -> None:
        new = [
            index for index in request.indices if index not in self.unfinished and index not in self.retries
        ]
        self.retries |= dict.fromkeys(new)
        self.retry_up_to = max(self.retry_up_to, request.failed_by)
        self.record = self.record.but(failed=self.record.failed - len(new))

    def take_retries(self) -> list[int]:
        indices = list(islice(self.retries, self._room))
        for index in indices:
            self.unfinished[index] = self.retries.pop(index)
        return indices

    @property
    def startable(self) -> range:
        room = self._room * self._makes_jobs
        return range(self.record.started, min(self.record.started + room, self.record.size))

    def start(self) -> range:
        indices = self.startable
        self.unfinished |= dict.fromkeys(indices)
        self.record = self.record.but(started=indices.stop)
        return indices

    def envelope_for_indices(self, now: float) -> Envelope:
        spec = self._envelope.spec.but(priority=self.record.priority, job_set_id=self.record.job_set_id)
        submitted_at = stored_moment(now)
        return self._envelope.but(
            spec=spec,
            array=self.record.id,
            submitted_at=submitted_at,
            submitted_by=self.record.submitted_by,
            array_progress=None,
            predecessors=(),
            followers=(),
        )

    def hear(self, ended: IndexEnded) -> None:
        if ended.index in self.unfinished:
            del self.unfinished[ended.index]
            counter = ended.state.value.lower()
            self.record = self.record.but(**{counter: getattr(self.record, counter) + 1})

    def cancel(self) -> None:
        self.is_cancelled = True

    def continuation(self) -> Envelope:
        return self._envelope.but(
            array_progress=ArrayProgress(
                record=self.record,
                unfinished=tuple(self.unfinished),
                retries=tuple(self.retries),
                retry_up_to=self.retry_up_to,
                makes_jobs=self._makes_jobs,
                awaited=tuple(self.awaiting.jobs),
            )
        )

    def final_record(self) -> ArrayRecord:
        failed = self.record.failed + len(self.retries)
        record = self.record.but(failed=failed, cancelled=self.record.size - self.record.succeeded - failed)
        if setback := self.awaiting.setback:
            return record.but(state=State.CANCELLED, reason=DEPENDENCY_FAILED, message=setback)
        if record.succeeded == record.size:
            return record.but(state=State.SUCCEEDED)
        message = f"Of {record.size} jobs, {record.failed} failed and {record.cancelled} were cancelled."
        return record.but(
            state=State.FAILED if record.failed and not self.is_cancelled else State.CANCELLED,
            message=message,
        )


def reopened(record: ArrayRecord) -> ArrayProgress:
    """An array that has ended, ready to be told which of its jobs to retry."""
    return ArrayProgress(record=record.but(state=State.RUNNING, message=None), makes_jobs=False)
