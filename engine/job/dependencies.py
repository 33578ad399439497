"""The wait of a job or an array for those that its `after` names."""

from collections.abc import Iterable
from itertools import islice

from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.delay import BackoffCurve

DEPENDENCY_FAILED = "dependency_failed"
WAITS_FOR = "It runs after"
# A predecessor says when it ends, unless it was terminated, or was submitted earlier under a clientId.
LOOKS = BackoffCurve(initial_delay=15, max_delay=1800, jitter=0.3)
_MOST_NAMED = 3


class PredecessorEnded(Model):
    job: str
    state: State


class DependencyWait:
    def __init__(self, jobs: Iterable[str]) -> None:
        self.jobs = dict.fromkeys(jobs)
        # Why the wait is over for good.
        self.setback: str | None = None

    def handle(self, ended: PredecessorEnded) -> None:
        if ended.job in self.jobs and ended.state is State.SUCCEEDED:
            del self.jobs[ended.job]
        elif ended.job in self.jobs:
            self.jobs = {}
            fate = "failed" if ended.state is State.FAILED else "was cancelled"
            self.setback = f"It was to run after {ended.job}, which {fate}."

    @property
    def words(self) -> str | None:
        named, more = ", ".join(islice(self.jobs, _MOST_NAMED)), len(self.jobs) - _MOST_NAMED
        return f"{WAITS_FOR} {named}{f' and {more} more' * (more > 0)}." if self.jobs else None
