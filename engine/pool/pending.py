"""What the pool has yet to send to its jobs, or to plan. One batch of each kind is under way at a time."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from mulligan.engine.model import first_batch
from mulligan.engine.pool.messages import Answer, Receipt
from mulligan.engine.retry.evaluation import RoundConfig
from mulligan.engine.retry.plan import FailedAttempt
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.scheduling.fit import FitQuery
from mulligan.engine.spec.config import Config

_MOST_ANSWERS = 200
# Cancellations are sent at the workers' pace, and the pool cannot continue as new meanwhile.
MOST_CANCELLATIONS = 60
_MOST_RESENDS = 500
MOST_FAILURES_A_ROUND = 500
MOST_UNPLACED = 50


class AnswerQueue:
    def __init__(self, batch_size: int = _MOST_ANSWERS) -> None:
        self._batch_size = batch_size
        # A newer answer to a job replaces an older one that has not gone out.
        self.unsent: OrderedDict[str, Answer] = OrderedDict()
        # Jobs whose answer or failure did not fit in a snapshot. Each is asked for its state again.
        self.to_resend: dict[str, None] = {}
        self._in_flight: list[Answer] = []
        self._is_restating = False

    @property
    def is_quiet(self) -> bool:
        return not (self._in_flight or self._is_restating)

    def add(self, answer: Answer) -> None:
        self.unsent[answer.job] = answer

    def next_delivery(self) -> list[Answer]:
        if self._in_flight:
            return []
        self._in_flight = first_batch(self.unsent.values(), self._batch_size)
        for answer in self._in_flight:
            del self.unsent[answer.job]
        return self._in_flight

    def delivered(self, receipt: Receipt) -> None:
        sent, self._in_flight = self._in_flight, []
        for answer in sent:
            if answer.job in receipt.undelivered:
                self.unsent.setdefault(answer.job, answer)

    def next_to_resend(self) -> list[str]:
        if self._is_restating:
            return []
        jobs = list(islice(self.to_resend, _MOST_RESENDS))
        for job in jobs:
            del self.to_resend[job]
        self._is_restating = bool(jobs)
        return jobs

    def resent(self) -> None:
        self._is_restating = False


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
            round_config=RoundConfig.covering(failures, config),
            failures=tuple(failures),
            unplaced=tuple(first_batch(unplaced, MOST_UNPLACED)),
        )
        return self.current

    def finish(self) -> None:
        self.orphans |= self.in_round
        self.in_round, self.current = {}, None

    def take_orphans(self, most: int) -> list[FailedAttempt]:
        return [self.orphans.pop(job) for job in list(islice(self.orphans, most))]
