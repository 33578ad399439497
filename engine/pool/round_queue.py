"""Gathers failures for rounds, one round at a time."""

from collections.abc import Iterable
from itertools import islice

from mulligan.engine.model import first_batch
from mulligan.engine.retry.evaluation import Rulebook
from mulligan.engine.retry.plan import FailedAttempt
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.scheduling.fit import FitQuery
from mulligan.engine.spec.config import Config

MOST_FAILURES_A_ROUND = 500
MOST_UNPLACED = 50


class RoundQueue:
    def __init__(self) -> None:
        self.gathered: dict[str, FailedAttempt] = {}
        self.in_round: dict[str, FailedAttempt] = {}
        # The failures whose round came back without a plan for them.
        self.orphans: dict[str, FailedAttempt] = {}
        self.current: RoundInput | None = None
        self.number = 0
        self.last_start = 0.0

    @property
    def failures(self) -> list[FailedAttempt]:
        return [*self.orphans.values(), *self.in_round.values(), *self.gathered.values()]

    def failure_of(self, job: str) -> FailedAttempt | None:
        return self.gathered.get(job) or self.in_round.get(job) or self.orphans.get(job)

    def drop(self, job: str) -> None:
        for failures in (self.gathered, self.in_round, self.orphans):
            failures.pop(job, None)

    def due_at(self, config: Config) -> float:
        return self.last_start + config.settings.round_interval

    def start(self, pool: str, config: Config, unplaced: Iterable[FitQuery], now: float) -> RoundInput:
        failures = first_batch(self.gathered.values(), MOST_FAILURES_A_ROUND)
        self.in_round = {failed.job: self.gathered.pop(failed.job) for failed in failures}
        self.number += 1
        self.last_start = now
        self.current = RoundInput(
            pool=pool,
            rulebook=Rulebook.covering(failures, config),
            failures=tuple(failures),
            unplaced=tuple(first_batch(unplaced, MOST_UNPLACED)),
        )
        return self.current

    def finish(self) -> None:
        self.orphans |= self.in_round
        self.in_round, self.current = {}, None

    def take_orphans(self, most: int) -> list[FailedAttempt]:
        return [self.orphans.pop(job) for job in list(islice(self.orphans, most))]
