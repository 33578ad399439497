"""An array: it makes its indices into jobs and packs, a window at a time."""

from itertools import islice

from mulligan.engine import names
from mulligan.engine.array.pack_size import auto_size
from mulligan.engine.job.array_messages import IndexEnded
from mulligan.engine.job.dependencies import DEPENDENCY_FAILED, DependencyWait, PredecessorEnded
from mulligan.engine.job.envelope import ArrayProgress, Envelope, Loose
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.node_messages import Pack
from mulligan.engine.job.pack import PackEnded
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, stored_moment
from mulligan.engine.pool.messages import PackAdvice

DEFAULT_WINDOW = 1_000
WIDEST_WINDOW = 10_000
_MOST_STARTED_AT_ONCE = 200
# Any of them may come loose, and is then kept by number.
_MOST_IN_PACKS = 50_000
_FIRST_SCOUTS = 8


class RetryIndices(Model):
    indices: tuple[int, ...]
    failed_by: float


class ArrayMachine:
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
        self.packs = dict(progress.packs)
        self._loose = list(progress.loose)
        self.retries = dict.fromkeys(progress.retries)
        self.retry_up_to = progress.retry_up_to
        self._makes_jobs = progress.makes_jobs
        self._advice: PackAdvice | None = None
        self._ended_at_advice = 0
        self._scouts = _FIRST_SCOUTS
        self.is_cancelled = False
        self.awaiting = DependencyWait(progress.awaited)
        if self.awaiting.jobs:
            self._follow_predecessors()

    @property
    def is_awaiting(self) -> bool:
        return bool(self.awaiting.jobs) and not self.is_cancelled

    def handle_predecessor(self, ended: PredecessorEnded) -> None:
        if self.is_awaiting:
            self.awaiting.handle(ended)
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
        window = self._scouts if self.is_scouting else self._window
        return min(window - len(self.unfinished) - len(self.packs), _MOST_STARTED_AT_ONCE)

    @property
    def members(self) -> dict[str, int]:
        """Its unfinished jobs and packs by id, each with its first index."""
        jobs = {names.index_id(self.record.id, index): index for index in self.unfinished}
        return jobs | {names.pack_id(self.record.id, first): first for first in self.packs}

    @property
    def can_retry(self) -> bool:
        return bool(self.retries) and self._room > 0

    @property
    def can_start_loose(self) -> bool:
        return bool(self._loose) and self._room > 0

    @property
    def can_start(self) -> bool:
        has_more = self._makes_jobs and self.record.started < self.record.size
        return has_more and self._room > 0 and sum(self.packs.values()) < _MOST_IN_PACKS

    @property
    def is_finished(self) -> bool:
        has_members = self.unfinished or self.packs
        return not (
            self.is_awaiting or has_members or self.can_start or self.can_start_loose or self.can_retry
        )

    @property
    def wants_advice(self) -> bool:
        """At first, and then each time that twice as many jobs have ended."""
        is_stale = not self._advice or self._ended > 2 * self._ended_at_advice
        return self._envelope.spec.pack == "auto" and self.can_start and is_stale

    def advise(self, advice: PackAdvice) -> None:
        self._advice = advice.but(slots=min(advice.slots, self._window))
        self._ended_at_advice = self._ended

    @property
    def is_scouting(self) -> bool:
        """A few single jobs find out how long one takes, before the window is filled with more."""
        return bool(self._advice and self._advice.seconds is None) and self._scouts < self._window

    def send_more_scouts(self) -> None:
        self._scouts *= 2

    @property
    def _ended(self) -> int:
        return self.record.succeeded + self.record.failed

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

    def take_loose(self) -> Loose:
        loose, room = self._loose.pop(0), self._room
        if rest := loose.indices[room:]:
            self._loose.insert(0, loose.but(indices=rest))
        self.unfinished |= dict.fromkeys(loose.indices[:room])
        return loose.but(indices=loose.indices[:room])

    def start(self) -> tuple[list[int], list[Pack]]:
        indices: list[int] = []
        packs: list[Pack] = []
        first, in_packs = self.record.started, sum(self.packs.values())
        for _ in range(self._room):
            if first == self.record.size or in_packs >= _MOST_IN_PACKS:
                break
            if (count := self._pack_size(first)) == 1:
                indices.append(first)
            else:
                packs.append(Pack(first=first, count=count))
                in_packs += count
            first += count
        self.unfinished |= dict.fromkeys(indices)
        self.packs |= {pack.first: pack.count for pack in packs}
        self.record = self.record.but(started=first)
        return indices, packs

    def _pack_size(self, first: int) -> int:
        pack, left = self._envelope.spec.pack, self.record.size - first
        if pack == "auto":
            return min(auto_size(self._advice, first, left), left) if self._advice else 1
        return min(pack or 1, left)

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

    def handle(self, ended: IndexEnded) -> None:
        if ended.pack and (count := self.packs.pop(ended.index, None)):
            self._count(State.SUCCEEDED, ended.pack.succeeded)
            self._count(State.CANCELLED, count - ended.pack.succeeded - len(ended.pack.loose))
            if ended.pack.loose:
                self._loose.append(Loose(pack=ended.index, indices=ended.pack.loose))
        elif not ended.pack and ended.index in self.unfinished:
            del self.unfinished[ended.index]
            self._count(ended.state, 1)

    def handle_gone(self, member: str, index: int) -> None:
        is_pack = member == names.pack_id(self.record.id, index)
        nothing = PackEnded(succeeded=0, loose=()) if is_pack else None
        self.handle(IndexEnded(index=index, state=State.CANCELLED, pack=nothing))

    def _count(self, state: State, more: int) -> None:
        counter = state.value.lower()
        self.record = self.record.but(**{counter: getattr(self.record, counter) + more})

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
                packs=self.packs,
                loose=tuple(self._loose),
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
