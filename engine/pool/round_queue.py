"""Gathers failures for rounds, one round at a time."""

from collections.abc import Iterable
from itertools import islice

from mulligan.engine.model import first_batch
from mulligan.engine.retry.evaluation import Rulebook
from mulligan.engine.retry.plan import Case
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.scheduling.fit import Question
from mulligan.engine.spec.config import Config

MOST_CASES = 500
MOST_UNPLACED = 50


class RoundQueue:
    def __init__(self) -> None:
        self.gathered: dict[str, Case] = {}
        self.in_round: dict[str, Case] = {}
        # Their round came back without a plan for them.
        self.orphans: dict[str, Case] = {}
        self.current: RoundInput | None = None
        self.number = 0
        self.last_start = 0.0

    @property
    def cases(self) -> list[Case]:
        return [*self.orphans.values(), *self.in_round.values(), *self.gathered.values()]

    def case_of(self, job: str) -> Case | None:
        return self.gathered.get(job) or self.in_round.get(job) or self.orphans.get(job)

    def drop(self, job: str) -> None:
        for cases in (self.gathered, self.in_round, self.orphans):
            cases.pop(job, None)

    def due_at(self, config: Config) -> float:
        return self.last_start + config.settings.round_interval

    def start(self, pool: str, config: Config, unplaced: Iterable[Question], now: float) -> RoundInput:
        cases = first_batch(self.gathered.values(), MOST_CASES)
        self.in_round = {case.job: self.gathered.pop(case.job) for case in cases}
        self.number += 1
        self.last_start = now
        self.current = RoundInput(
            pool=pool,
            rulebook=Rulebook.covering(cases, config),
            cases=tuple(cases),
            unplaced=tuple(first_batch(unplaced, MOST_UNPLACED)),
        )
        return self.current

    def finish(self) -> None:
        self.orphans |= self.in_round
        self.in_round, self.current = {}, None

    def take_orphans(self, most: int) -> list[Case]:
        return [self.orphans.pop(job) for job in list(islice(self.orphans, most))]
