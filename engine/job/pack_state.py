"""What a pack knows of its indices, and when it asks its node for more.

A pack asks now and then, when an index is to be cancelled, and when a reader wants to know. So whatever a
reader has seen is in the pack's history, and outlasts its node.
"""

from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import Outcome, Pack
from mulligan.engine.attempt.pack import (
    LONGEST_PACKED_JOB_SECONDS,
    PackCheck,
    PackedRun,
    PackNotes,
    PackProgress,
    rest_of,
)
from mulligan.engine.job.envelope import Progress
from mulligan.engine.job.instructions import CheckPack
from mulligan.engine.job.live_attempt import LiveAttempt
from mulligan.engine.job.pack_record import PackEnded, PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.model import moment
from mulligan.engine.retry.failure import Ending

# A running pack cannot continue as new, so both intervals grow with its age, and checks are bounded.
_CHECK_INTERVAL, _CHECK_SHARE_OF_AGE = 10.0, 1 / 4
_LOOK_INTERVAL, _LOOK_SHARE_OF_AGE = 0.5, 1 / 50
_MOST_CHECKS = 1_000
_LONGEST_PAUSE_AFTER_SILENCE = 300.0


class PackState:
    def __init__(self, pack: Pack, progress: Progress) -> None:
        self._pack, self.runs, self.notes = pack, progress.packed, progress.pack_notes
        if pack.reports_progress and not self.notes:
            self.notes = PackNotes(cancelled=pack.cancelled, skipped=tuple(pack.cancelled.cancellers))
        self._told = PackEnded(succeeded=0, unpacked=(), count=pack.count)
        self.may_have_news = False
        # The cancellations that its node has yet to confirm, and those of them that it is being told.
        self._to_cancel = Cancellations()
        self._checking: Cancellations | None = None
        self._must_close = False
        # Of the attempt: how many runs came before it, when it began, and when to check it unasked.
        self._earlier_runs, self._began = len(self.runs), 0.0
        self._routine_at: float | None = None
        self._look_at: float | None = None
        self._silences, self._quiet_until = 0, 0.0

    @property
    def rest(self) -> Pack:
        return rest_of(self._pack, self.runs, self.notes)

    @property
    def is_done(self) -> bool:
        """Whether it has nothing left for another attempt. A stored pack may make one all the same."""
        return bool(self.notes) and not self.rest.count

    @property
    def runs_of_attempt(self) -> tuple[PackedRun, ...]:
        return self.runs[self._earlier_runs :]

    @property
    def check_at(self) -> float | None:
        """When the running attempt's node is next to be asked."""
        if not self.notes or self._checking is not None:
            return None
        if self._to_cancel or (self._must_close and self.notes.last is None):
            return self._quiet_until
        if self.notes.last is not None or self.notes.checks >= _MOST_CHECKS:
            return None
        return max(min(filter(None, (self._routine_at, self._look_at)), default=0), self._quiet_until)

    def record(self, record: JobRecord) -> PackRecord:
        first, count = self._pack.first, self._pack.count
        return PackRecord(**dict(record), first=first, count=count, runs=self.runs, notes=self.notes)

    def news(self, record: JobRecord) -> PackRecord | None:
        """Return the record, once, if its array has yet to hear of some index in it."""
        if not self.may_have_news:
            return None
        self.may_have_news, before, self._told = False, self._told, (whole := self.record(record)).ended
        return None if self._told == before else whole

    def begin(self, now: float) -> Pack:
        """Note the start of an attempt, and return its indices."""
        self._earlier_runs, self._began = len(self.runs), now
        self._routine_at, self._look_at, self._checking = now + _CHECK_INTERVAL, None, None
        self._silences, self._quiet_until = 0, now
        return self.rest

    def look(self, now: float) -> None:
        if self.notes and not self._look_at:
            self._look_at = max(now, allowed.timestamp() if (allowed := self.notes.next_look_at) else now)

    def cancel(self, cancellations: Cancellations, *, is_on_node: bool) -> None:
        rest = self.rest
        self._to_cancel = self._to_cancel.plus(
            cancellations.among(rest.positions).without(rest.cancelled.cancellers)
        )
        if not is_on_node:
            self._settle(self._to_cancel, reached=rest.first - 1)

    def close(self, *, is_running: bool) -> None:
        """Let go of every index that has not begun."""
        self._must_close = True
        if self.notes and not is_running:
            self.notes = self.notes.but(last=self.rest.first - 1)

    def check(self, attempt: LiveAttempt, now: float) -> CheckPack | None:
        if (due := self.check_at) is None or now < due:
            return None
        self._checking, self._look_at, request = self._to_cancel, None, attempt.requests[0]
        check = PackCheck(
            id=request.id,
            node=request.node,
            known=len(self.runs_of_attempt),
            cancel=tuple(self._checking.cancellers),
            closes=self._must_close,
        )
        return CheckPack(request, check)

    def handle_progress(self, attempt: LiveAttempt, progress: PackProgress | None, now: float) -> None:
        assert self.notes and self._checking is not None
        told, self._checking, age = self._checking, None, now - self._began
        self.notes = self.notes.but(
            checks=self.notes.checks + 1,
            next_look_at=moment(now + max(_LOOK_INTERVAL, age * _LOOK_SHARE_OF_AGE)),
        )
        self._routine_at = now + max(_CHECK_INTERVAL, age * _CHECK_SHARE_OF_AGE)
        if not progress:
            self._silences = min(self._silences + 1, 20)
            self._quiet_until = now + min(0.1 * 2**self._silences, _LONGEST_PAUSE_AFTER_SILENCE)
            return
        self._silences = 0
        self._add(attempt, progress.outcomes)
        last = progress.reached if progress.is_closed and self.notes.last is None else self.notes.last
        self.notes = self.notes.but(running_since=progress.started_at, last=last)
        self._settle(told, progress.reached)
        if progress.started_at and 1 < progress.running_seconds < LONGEST_PACKED_JOB_SECONDS:
            # By then it would be holding the others up.
            self._routine_at = now + LONGEST_PACKED_JOB_SECONDS - progress.running_seconds + 0.1

    def end(self, attempt: LiveAttempt, outcome: Outcome) -> None:
        """Take in the end of an attempt, whose outcome repeats those that checks have brought."""
        # An index that was let go is a job, whose outcome its node cannot always tell from the pack's.
        new = outcome.packed[len(self.runs_of_attempt) :][: self.rest.count]
        self._add(attempt, new)
        if not self.notes:
            return
        if self.notes.running_since and not new:
            # The index that was seen to run keeps that attempt, though its node did not tell of its end.
            unheard = outcome.but(packed=(), peak_memory=None, cpu_seconds=None)
            if not unheard.succeeded:
                self._add(attempt, (unheard.but(started_at=self.notes.running_since),))
        if self._must_close and outcome.ending is not Ending.LOST:
            self.close(is_running=False)
        self.notes, self._checking = self.notes.but(running_since=None), None
        self._settle(self._to_cancel, reached=self.rest.first - 1)

    def _add(self, attempt: LiveAttempt, outcomes: tuple[Outcome, ...]) -> None:
        grant, self.may_have_news = attempt.grant, bool(self.notes)
        self.runs += tuple(
            PackedRun(
                node=grant.placements[0].node,
                runtime=grant.runtime,
                memory=grant.memory,
                growth=grant.growth,
                outcome=each,
                inputs_digest=attempt.requests[0].spec.inputs_digest,
            )
            for each in outcomes
        )

    def _settle(self, cancellations: Cancellations, reached: int) -> None:
        if self.notes and cancellations:
            positions = cancellations.cancellers
            self._to_cancel = self._to_cancel.without(positions)
            self.notes = self.notes.but(
                cancelled=self.notes.cancelled.plus(cancellations),
                skipped=(*self.notes.skipped, *(each for each in positions if each > reached)),
            )
