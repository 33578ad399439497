"""One run of a set that has `maxFailures` or a schedule: it hears its jobs end, and holds the rest."""

from collections.abc import Iterable
from typing import Any, Literal

from mulligan.engine import names
from mulligan.engine.job.dependencies import HoldJobs, PredecessorEnded, why_held
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.delay import BackoffCurve

# A job says when it ends, unless it was terminated or never submitted.
_BETWEEN_AUDITS = BackoffCurve(initial_delay=60, max_delay=1800, jitter=0.3)


class SetOutcome(Model):
    """The result of a run's workflow. Its jobs are known by their positions."""

    state: State
    unsuccessful: tuple[int, ...] = ()


class SetProgress(Model):
    unfinished: tuple[int, ...]
    unsuccessful: tuple[int, ...] = ()
    # Since the start, or the last `retry`.
    failures: int = 0


class ScheduledJob(Model):
    """A job that each run of a schedule starts. Lower stages start first."""

    stage: int
    # An envelope, with ids that end in `ANY_RUN`.
    envelope: dict[str, Any]


class SetRun(Model):
    """The input of a run's workflow."""

    format: Literal[1] = 1
    pool: str
    jobs: tuple[str, ...]
    max_failures: int | None = None
    # The positions of the jobs that are there to follow a failure, and so are never held.
    spared: tuple[int, ...] = ()
    arrays: tuple[int, ...] = ()
    # In a schedule: what its runs' ids begin with, and each job.
    stem: str | None = None
    scheduled: tuple[ScheduledJob, ...] = ()
    progress: SetProgress | None = None

    def in_run(self, job: str, run_id: str) -> str:
        """Give an id of a schedule the time of this run."""
        return job.replace(names.ANY_RUN, run_id.removeprefix(self.stem)) if self.stem else job

    def ids_in(self, run_id: str) -> list[str]:
        return [self.in_run(each, run_id) for each in self.jobs]

    def envelope_in(self, run_id: str, position: int) -> Envelope:
        envelope = Envelope.model_validate(self.scheduled[position].envelope)

        def linked(ids: Iterable[str]) -> tuple[str, ...]:
            plain = ((each.removesuffix(SAME_INDEX), each.endswith(SAME_INDEX)) for each in ids)
            return tuple(
                self.in_run(job, run_id) + (SAME_INDEX if by_index else "") for job, by_index in plain
            )

        return envelope.but(
            predecessors=linked(envelope.predecessors), followers=linked(envelope.followers), set_run=run_id
        )


class SetMachine:
    def __init__(self, run_id: str, run: SetRun) -> None:
        progress = run.progress or SetProgress(unfinished=tuple(range(len(run.jobs))))
        self._run_id, self._run = run_id, run
        self._positions = {job: position for position, job in enumerate(run.ids_in(run_id))}
        self._unfinished, self._unsuccessful = set(progress.unfinished), set(progress.unsuccessful)
        self._arrays, self._earlier_failures = set(run.arrays), progress.failures
        # A job may be heard of twice: from itself, and from an audit.
        self._failed: set[str] = set()
        # The jobs that need no hold: they have had one, or are spared.
        self._left_alone = set(run.spared)
        self.must_hold = self._is_doomed
        self._audits = 0

    @property
    def unfinished(self) -> list[str]:
        return [job for job, position in self._positions.items() if position in self._unfinished]

    @property
    def is_finished(self) -> bool:
        return not self._unfinished

    @property
    def outcome(self) -> SetOutcome:
        state = State.FAILED if self._unsuccessful else State.SUCCEEDED
        return SetOutcome(state=state, unsuccessful=tuple(sorted(self._unsuccessful)))

    def continuation(self) -> SetRun:
        progress = SetProgress(
            unfinished=tuple(sorted(self._unfinished)),
            unsuccessful=self.outcome.unsuccessful,
            failures=self._failures,
        )
        return self._run.but(scheduled=(), progress=progress)

    def handle_ended(self, ended: PredecessorEnded) -> None:
        """Count an end. Of an array's jobs only those that fail are heard of, and each counts."""
        if (position := self._positions.get(ended.job)) is not None:
            self._unfinished.discard(position)
            self._unsuccessful.discard(position)
            if ended.state is not State.SUCCEEDED:
                self._unsuccessful.add(position)
        if ended.state is State.FAILED and position not in self._arrays and self._run.max_failures:
            self._failed.add(ended.job)
            # Each failure tries again those that had not been submitted yet.
            self.must_hold = self._is_doomed

    def handle_retry(self, jobs: Iterable[str]) -> None:
        again = {self._positions[job] for job in jobs if job in self._positions}
        self._unfinished |= again
        self._unsuccessful -= again
        self._failed, self._earlier_failures, self._left_alone = set(), 0, set(self._run.spared)
        self.must_hold, self._audits = False, 0

    def hold(self) -> HoldJobs:
        self.must_hold = False
        jobs = [job for job in self.unfinished if self._positions[job] not in self._left_alone]
        return HoldJobs(jobs=jobs, why=why_held("its set", self._run.max_failures or 0))

    def handle_held(self, jobs: Iterable[str]) -> None:
        if self._is_doomed:
            self._left_alone.update(self._positions[job] for job in jobs)

    def next_audit(self, now: float) -> float:
        self._audits += 1
        return now + _BETWEEN_AUDITS.delay(self._audits, self._run_id)

    @property
    def _failures(self) -> int:
        return self._earlier_failures + len(self._failed)

    @property
    def _is_doomed(self) -> bool:
        return bool(self._run.max_failures and self._failures >= self._run.max_failures)
