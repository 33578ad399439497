"""`after`: waiting for predecessors, telling followers, and reviving those that a failure cancelled."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import islice
from typing import NamedTuple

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
        return f"It runs after {named}{f' and {more} more' if more > 0 else ''}." if self.unfinished else None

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


class RevivalPlan(NamedTuple):
    # A job looks its predecessors up as it starts, so it must find their new runs: stage after stage.
    stages: list[list[str]]
    # Each job that stays cancelled, with a predecessor that will not succeed.
    blocked: dict[str, str]


def plan_revival(cancelled: Mapping[str, Envelope], may_succeed: Container[str]) -> RevivalPlan:
    """Order the jobs to revive. `may_succeed` has the succeeded, unfinished and retried predecessors."""
    plan, revived = RevivalPlan([], {}), set[str]()
    order = TopologicalSorter(
        {
            job: [each for each in envelope.predecessors if each in cancelled]
            for job, envelope in cancelled.items()
        }
    )
    order.prepare()
    while ready := order.get_ready():
        for job in ready:
            optional = cancelled[job].optional_predecessors
            needed = (each for each in cancelled[job].predecessors if each not in optional)
            if hopeless := [each for each in needed if each not in revived and each not in may_succeed]:
                plan.blocked[job] = hopeless[0]
        if stage := [job for job in ready if job not in plan.blocked]:
            plan.stages.append(stage)
            revived.update(stage)
        order.done(*ready)
    return plan
