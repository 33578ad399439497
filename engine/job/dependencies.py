"""A job's or an array's part in `after`: waiting for its predecessors, and telling its followers."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.delay import BackoffCurve

DEPENDENCY_FAILED = "dependency_failed"
WAITS_FOR = "It runs after"
# A predecessor says when it ends, unless it was terminated, or was submitted earlier under a clientId.
_BETWEEN_CHECKS = BackoffCurve(initial_delay=15, max_delay=1800, jitter=0.3)
_MOST_NAMED = 3


class PredecessorEnded(Model):
    job: str
    state: State


@dataclass(frozen=True)
class CheckPredecessors:
    """An instruction: look these jobs up, and pass each that has ended to `handle_predecessor`."""

    jobs: list[str]


class NotifyFollowers(Model):
    """An instruction: tell the jobs that wait for this one how it ended."""

    followers: tuple[str, ...]
    ended: PredecessorEnded


class Dependencies:
    def __init__(self, job_id: str, predecessors: Iterable[str], followers: tuple[str, ...]) -> None:
        self._job_id = job_id
        self.unfinished = dict.fromkeys(predecessors)
        # Why the job will never run.
        self.failure: str | None = None
        self._unnotified = followers
        self._checks = 0
        self.has_just_checked = False

    @property
    def message(self) -> str | None:
        named, more = ", ".join(islice(self.unfinished, _MOST_NAMED)), len(self.unfinished) - _MOST_NAMED
        return f"{WAITS_FOR} {named}{f' and {more} more' * (more > 0)}." if self.unfinished else None

    def handle(self, ended: PredecessorEnded) -> None:
        if ended.job in self.unfinished and ended.state is State.SUCCEEDED:
            del self.unfinished[ended.job]
        elif ended.job in self.unfinished:
            self.unfinished = {}
            fate = "failed" if ended.state is State.FAILED else "was cancelled"
            self.failure = f"It was to run after {ended.job}, which {fate}."

    def check(self) -> CheckPredecessors:
        self._checks += 1
        self.has_just_checked = True
        return CheckPredecessors(list(self.unfinished))

    def schedule_next_check(self, now: float) -> float:
        self.has_just_checked = False
        return now + _BETWEEN_CHECKS.delay(self._checks, self._job_id)

    def notify_once(self, state: State) -> NotifyFollowers | None:
        followers, self._unnotified = self._unnotified, ()
        ended = PredecessorEnded(job=self._job_id, state=state)
        return NotifyFollowers(followers=followers, ended=ended) if followers else None
