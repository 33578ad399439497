"""A job's or an array's part in `after`: waiting for its predecessors, and telling its followers."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, json_bytes
from mulligan.engine.retry.delay import BackoffCurve

DEPENDENCY_FAILED = "dependency_failed"
# A predecessor says when it ends, unless it was terminated, or was submitted earlier under a clientId.
_BETWEEN_CHECKS = BackoffCurve(initial_delay=15, max_delay=1800, jitter=0.3)
_MOST_NAMED = 3
# Later followers are kept in the workflow's memo, of which MySQL stores 64 KiB.
_MOST_LATER_FOLLOWER_BYTES = 16_000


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
    def __init__(self, job_id: str, envelope: Envelope, awaited: Iterable[str]) -> None:
        self._job_id = job_id
        self.unfinished = dict.fromkeys(awaited)
        self._optional = envelope.optional_predecessors
        # Why the job will never run.
        self.failure: str | None = None
        self._unnotified = envelope.followers
        # The followers that were submitted after this job.
        self.later_followers: list[str] = []
        self._checks = 0
        self.has_just_checked = False

    @property
    def message(self) -> str | None:
        named, more = ", ".join(islice(self.unfinished, _MOST_NAMED)), len(self.unfinished) - _MOST_NAMED
        return f"It runs after {named}{f' and {more} more' * (more > 0)}." if self.unfinished else None

    def handle(self, ended: PredecessorEnded) -> None:
        if ended.job in self.unfinished and (ended.state is State.SUCCEEDED or ended.job in self._optional):
            del self.unfinished[ended.job]
        elif ended.job in self.unfinished:
            self.unfinished = {}
            fate = "failed" if ended.state is State.FAILED else "was cancelled"
            self.failure = f"It was to run after {ended.job}, which {fate}."

    def add_followers(self, followers: Iterable[str]) -> bool:
        """Add the followers that fit, and return whether any did. The rest find out by their own checks."""
        before, room = (
            len(self.later_followers),
            _MOST_LATER_FOLLOWER_BYTES - json_bytes(self.later_followers),
        )
        for follower in dict.fromkeys(followers):
            if follower not in self.later_followers and (room := room - json_bytes(follower) - 1) >= 0:
                self.later_followers.append(follower)
                self._unnotified += (follower,)
        return len(self.later_followers) > before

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
