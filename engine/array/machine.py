"""An array's life: it makes its indices into jobs and packs, up to `maxParallel` at a time.

Events go in through the `handle` methods, and `step` gives the next instruction. Stored histories are
replayed through this, so the order of the instructions for given events must not change.
"""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from mulligan.engine import names
from mulligan.engine.array.bitmaps import to_bitmap
from mulligan.engine.array.indices import ArrayIndices, RetryIndices
from mulligan.engine.array.instructions import (
    ArrayInstruction,
    AskForEstimate,
    AuditJobs,
    CancelInPack,
    CancelJobs,
    GiveInputs,
    ReprioritizeJobs,
    RetryJobs,
    SetTimeLimits,
    StartIndices,
    StartUnpacked,
)
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.job.dependencies import DEPENDENCY_FAILED, HELD, Dependencies, HoldJobs, PredecessorEnded
from mulligan.engine.job.envelope import SAME_INDEX, ArrayProgress, Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.instructions import Finish, Wait
from mulligan.engine.job.pack_record import IndexEnded
from mulligan.engine.job.payloads import MOST_CARRIED_BYTES
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import json_bytes, stored_moment
from mulligan.engine.pool.messages import PackEstimate
from mulligan.engine.retry.manual import NewInputs, Overrides

_AUDIT_INTERVAL = 300.0
_SAMPLING_SECONDS = 3.0
_JOBS_A_BATCH = 1_000


class _WaitingFor(Enum):
    PREDECESSORS = auto()
    SAMPLE_JOBS = auto()
    MEMBERS = auto()


class ArrayMachine:
    def __init__(
        self,
        array_id: str,
        envelope: Envelope,
        now: float,
        may_count_early: Callable[[], bool] = lambda: True,
    ) -> None:
        progress = envelope.array_progress or _first_progress(array_id, envelope, now)
        self._envelope, self._may_count_early = envelope, may_count_early
        self._indices = ArrayIndices(envelope.spec, progress)
        self.dependencies = Dependencies(progress.record, envelope, progress.awaited, now)
        # The batches of a cancellation, a change of priority or an audit that is under way.
        self._batches: deque[ArrayInstruction] = deque()
        self._is_cancelled = self._has_cancelled_members = self._must_reprioritize = False
        self._has_audited_to_continue = self._has_new_time_limit = False
        self._members_held = progress.held
        self._untold_inputs: NewInputs | None = None
        self._untold_cancellations: list[ArrayInstruction] = []
        # What `retry` goes on from, once it has closed with jobs that may come back.
        self.left: Envelope | None = None
        self._audit_at: float | None = None
        self._waiting_for = _WaitingFor.MEMBERS
        if self.dependencies.is_waiting:
            self._follow_predecessors()

    @property
    def record(self) -> ArrayRecord:
        return self._indices.record

    @property
    def cancelled(self) -> Cancellations:
        return self._indices.cancelled

    @property
    def is_finished(self) -> bool:
        return not (self.is_awaiting or self._indices.has_members or self._can_start)

    @property
    def is_awaiting(self) -> bool:
        return self.dependencies.is_waiting and not (self._is_cancelled or self._indices.held)

    @property
    def is_waiting(self) -> bool:
        """Whether no event since the last `Wait` has given the array something to do."""
        if self._waiting_for is _WaitingFor.PREDECESSORS:
            return self.is_awaiting
        return not (self._can_start or self.is_finished or self._has_news_for_members)

    def step(self, now: float, *, history_is_long: bool = False) -> ArrayInstruction:
        while not self._batches:
            if instruction := self._decide(now, history_is_long):
                return instruction
        return self._batches.popleft()

    def handle_ended(self, ended: IndexEnded) -> None:
        if self.record.indices and not ended.pack:
            if (position := self.record.index_ranges.position_of(ended.index)) is None:
                return
            ended = ended.but(index=position)
        if self._indices.is_early(ended) and self._may_count_early():
            self._indices.count_early(ended)
        else:
            self._indices.count_ended(ended)

    def handle_gone(self, jobs: list[str]) -> None:
        """Count jobs that closed without a report as terminated, since a job reports before it closes."""
        self._indices.count_terminated(jobs)

    def handle_estimate(self, estimate: PackEstimate) -> None:
        self._indices.estimate_packs(estimate)

    def handle_retry(self, request: RetryIndices) -> None:
        self._indices.record = self.record.but(retried_by=request.by or self.record.retried_by)
        positions = map(self.record.index_ranges.position_of, request.indices)
        self._indices.add_retries(request.but(indices=tuple(each for each in positions if each is not None)))
        if request.resumes:
            self._indices.resume()
            self._envelope = self._envelope.but(cached={})

    def handle_inputs(self, inputs: NewInputs) -> None:
        self._envelope, self._untold_inputs = self._envelope.with_inputs(inputs), inputs

    def handle_hold(self, why: str) -> None:
        self._indices.held = self._indices.held or why

    def handle_priority(self, priority: float) -> None:
        self._indices.record = self.record.but(priority=priority)
        self._must_reprioritize = True

    def handle_time_limit(self, seconds: float) -> None:
        self._indices.record = self.record.but(new_time_limit_seconds=seconds)
        self._has_new_time_limit = True

    def handle_submitter(self, submitter: str) -> None:
        self._indices.record = self.record.but(submitted_by=submitter)

    def handle_reprioritizer(self, by: str) -> None:
        self._indices.record = self.record.but(reprioritized_by=by)

    def handle_cancel(self, by: str | None = None) -> None:
        self._indices.record = self.record.but(cancelled_by=self.record.cancelled_by or by)
        self._is_cancelled = True

    def handle_cancel_indices(self, asked: Cancellations) -> None:
        for member, its in self._indices.cancel(asked).items():
            self._untold_cancellations.append(
                CancelInPack(pack=member, cancelled=its)
                if names.is_pack_id(member)
                else CancelJobs(jobs=[member], by=next(iter(its.cancellers.values())))
            )

    def handle_predecessor(self, ended: PredecessorEnded) -> None:
        if self.is_awaiting:
            self.dependencies.handle(ended)
            self._follow_predecessors()

    def handle_timeout(self) -> None:
        if self._waiting_for is _WaitingFor.SAMPLE_JOBS:
            self._indices.allow_more_sample_jobs()
        elif self._waiting_for is _WaitingFor.MEMBERS:
            self._batches += map(AuditJobs, self._members_in_batches())
            self._audit_at = None

    def continuation(self) -> Envelope:
        progress = self._indices.progress.but(awaited=tuple(self.dependencies.unfinished))
        if json_bytes(self._envelope.but(array_progress=progress)) > MOST_CARRIED_BYTES:
            progress = progress.but(retries=(), retry_bitmap=to_bitmap(progress.retries))
        while (
            progress.retry_overrides
            and json_bytes(self._envelope.but(array_progress=progress)) > MOST_CARRIED_BYTES
        ):
            progress = progress.but(retry_overrides=progress.retry_overrides[1:])
        return self._envelope.but(array_progress=progress)

    def final_record(self) -> ArrayRecord:
        failed = self.record.failed + len(self._indices.retries)
        record = self.record.but(
            waits_for=None, failed=failed, cancelled=self.record.size - self.record.succeeded - failed
        )
        if failure := self.dependencies.failure:
            return record.but(state=State.CANCELLED, reason=DEPENDENCY_FAILED, message=failure)
        if record.succeeded == record.size:
            return record.but(state=State.SUCCEEDED)
        record = record.but(
            state=State.FAILED if record.failed and not self._is_cancelled else State.CANCELLED,
            message=f"Of {record.size} jobs, {record.failed} failed and {record.cancelled} were cancelled.",
            resumable=0 if self._is_cancelled else self._indices.resumable,
        )
        if record.resumable and (why := self._indices.held):
            return record.but(reason=HELD, message=f"{record.message} {why}")
        return record

    def close(self) -> ArrayRecord:
        if self.final_record().resumable:
            self.left = self.continuation()
        self._indices.record = self.final_record()
        return self.record

    def _decide(self, now: float, history_is_long: bool) -> ArrayInstruction | None:
        """Choose the next instruction. Return None after queuing batches instead, even zero of them."""
        if self.is_awaiting and self.dependencies.release(now):
            self._follow_predecessors()
        if self.is_awaiting and not self.dependencies.must_check:
            return self._wait(_WaitingFor.PREDECESSORS, self.dependencies.next_look(now))
        has_audited, self._has_audited_to_continue = self._has_audited_to_continue, False
        if has_audited and not self._has_news_for_members:
            return Finish()
        if self.is_finished:
            return self.dependencies.notify_once(self.final_record().state, self._unmade) or Finish()
        if self._must_cancel:
            self._has_cancelled_members = True
            # The last first, so that no waiting job takes the place of one that was just stopped.
            self._batches += (
                CancelJobs(jobs=jobs[::-1], by=self.record.cancelled_by)
                for jobs in reversed(self._members_in_batches())
            )
        elif self._untold_cancellations:
            self._batches += self._untold_cancellations
            self._untold_cancellations = []
        elif inputs := self._untold_inputs:
            self._untold_inputs = None
            self._batches += (GiveInputs(jobs=jobs, inputs=inputs) for jobs in self._members_in_batches())
        elif self._must_hold:
            self._members_held = why = self._indices.held
            self._batches += (HoldJobs(jobs=jobs, why=why) for jobs in self._members_in_batches())
        elif self._must_reprioritize:
            self._must_reprioritize = False
            self._batches += (
                ReprioritizeJobs(
                    jobs=tuple(jobs), priority=self.record.priority, by=self.record.reprioritized_by
                )
                for jobs in self._members_in_batches()
            )
        elif self._has_new_time_limit:
            self._has_new_time_limit, seconds = False, self.record.new_time_limit_seconds
            assert seconds
            self._batches += (
                SetTimeLimits(jobs=jobs, seconds=seconds) for jobs in self._members_in_batches()
            )
        elif history_is_long and not (self._is_cancelled or self._indices.holds_early_reports):
            self._has_audited_to_continue = True
            self._batches += map(AuditJobs, self._members_in_batches())
        elif self.is_awaiting:
            return self.dependencies.check()
        else:
            return self._start(now) if self._can_start else self._wait_for_members(now)
        return None

    def _start(self, now: float) -> ArrayInstruction:
        indices = self._indices
        if indices.can_retry:
            jobs = {self.record.job_id(position): given for position, given in indices.take_retries().items()}
            overrides = {job: given for job, given in jobs.items() if given}
            return RetryJobs(
                jobs=tuple(jobs),
                failed_by=indices.retry_up_to,
                overrides=overrides,
                by=self.record.retried_by,
            )
        if indices.can_resume:
            return self._resume(self.record.job_ids(indices.take_resuming()))
        if indices.can_start_unpacked:
            # In a hold, these jobs must hear of it too.
            self._members_held = None
            unpacked = indices.take_unpacked()
            cancelled = indices.take_cancelled(unpacked.indices)
            return StartUnpacked(envelope=self._member_envelope(now), unpacked=unpacked, cancelled=cancelled)
        if indices.wants_estimate:
            return AskForEstimate(self._envelope.but(array_progress=None))
        singles, packs = indices.take_new()
        envelope = self._member_envelope(now).with_cached_of(
            self.record.index_ranges[each] for each in singles
        )
        cancelled = indices.take_cancelled(singles)
        return StartIndices(envelope=envelope, indices=singles, packs=packs, cancelled=cancelled)

    def _resume(self, jobs: list[str]) -> RetryJobs:
        """Bring jobs back, with the inputs that the array now has."""
        inputs = self._envelope.new_inputs
        overrides = dict.fromkeys(jobs, Overrides(inputs=inputs)) if inputs else {}
        return RetryJobs(
            jobs=tuple(jobs), failed_by=0, overrides=overrides, by=self.record.retried_by, resumes=True
        )

    @property
    def _unmade(self) -> str | None:
        """The indices that never became jobs, if another array may be waiting for their outputs."""
        if not self._envelope.spec.feeds:
            return None
        return str(self.record.index_ranges.from_position(self.record.started)) or None

    def _member_envelope(self, now: float) -> Envelope:
        followers = (*self._envelope.followers, *self.dependencies.later_followers)
        return member_envelope(self._envelope.but(followers=followers), self.record, now)

    def _wait_for_members(self, now: float) -> Wait:
        if self._indices.is_sampling:
            return self._wait(_WaitingFor.SAMPLE_JOBS, now + _SAMPLING_SECONDS)
        self._audit_at = self._audit_at or now + _AUDIT_INTERVAL
        return self._wait(_WaitingFor.MEMBERS, self._audit_at)

    def _wait(self, waiting_for: _WaitingFor, until: float) -> Wait:
        self._waiting_for = waiting_for
        return Wait(until)

    @property
    def _can_start(self) -> bool:
        indices = self._indices
        if self._is_cancelled or self.is_awaiting:
            return False
        return indices.can_retry or indices.can_resume or indices.can_start_unpacked or indices.can_start_new

    @property
    def _must_hold(self) -> bool:
        """Whether its jobs have yet to hear that a hold has begun, or ended."""
        return self._indices.held != self._members_held

    @property
    def _must_cancel(self) -> bool:
        return self._is_cancelled and not self._has_cancelled_members

    @property
    def _has_news_for_members(self) -> bool:
        has_changes = self._must_reprioritize or self._has_new_time_limit or bool(self._untold_inputs)
        return self._must_cancel or self._must_hold or has_changes or bool(self._untold_cancellations)

    def _members_in_batches(self) -> list[list[str]]:
        members = list(self._indices.members)
        return [members[first : first + _JOBS_A_BATCH] for first in range(0, len(members), _JOBS_A_BATCH)]

    def _follow_predecessors(self) -> None:
        self._is_cancelled = bool(self.dependencies.failure)
        state = State.QUEUED if self.dependencies.is_waiting else State.RUNNING
        reason = DEPENDENCY_FAILED if self.dependencies.failure else None
        self._indices.record = self.record.but(
            state=state,
            reason=reason,
            message=self.dependencies.message,
            waits_for=self.dependencies.waits_for,
        )


def member_envelope(envelope: Envelope, record: ArrayRecord, now: float) -> Envelope:
    """Derive the envelope of an array's job or pack from the array's own."""
    return envelope.but(
        spec=envelope.spec.but(priority=record.priority, job_set_id=record.job_set_id),
        array=record.id,
        submitted_at=stored_moment(now),
        submitted_by=record.submitted_by,
        array_progress=None,
        time_limit=record.new_time_limit_seconds,
        predecessors=tuple(each for each in envelope.predecessors if each.endswith(SAME_INDEX)),
        followers=tuple(each for each in envelope.followers if each.endswith(SAME_INDEX)),
        may_fail=(),
        must_fail=(),
    )


def _first_progress(array_id: str, envelope: Envelope, now: float) -> ArrayProgress:
    job = first_record(array_id, envelope, now)
    record = ArrayRecord(
        id=array_id,
        name=job.name,
        queue=job.queue,
        job_set_id=job.job_set_id,
        priority=job.priority,
        submitted_at=job.submitted_at,
        submitted_by=job.submitted_by,
        size=envelope.spec.array or 1,
        indices=envelope.spec.indices,
    )
    return ArrayProgress(record=record, awaited=envelope.predecessors)


def reopened(record: ArrayRecord) -> ArrayProgress:
    """Reopen an array that has ended, so that it can be told which of its jobs to retry."""
    return ArrayProgress(
        record=record.but(state=State.RUNNING, message=None, cancelled_by=None), makes_jobs=False
    )


def revived_array(envelope: Envelope, record: ArrayRecord) -> Envelope:
    """Return the input with which an array waits again, after a predecessor's failure cancelled it."""
    waiting = record.but(state=State.QUEUED, reason=None, message=None, cancelled=0, resumable=0)
    return envelope.but(
        array_progress=ArrayProgress(record=waiting, awaited=envelope.predecessors), cached={}
    )
