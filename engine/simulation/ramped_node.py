"""A node whose attempts' memory follows given ramps. It decides with the code that a real node does."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.short_node import ElasticUse, UseReports, choose_victims
from mulligan.engine.pool.messages import PeakReport
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.quantities import MEMORY

# From each time on, in seconds from the attempt's start, it uses so many bytes. The times rise.
Ramp = Sequence[tuple[float, int]]
# Times are sums, and a look must not come a rounding error too early.
_ROUNDING = 1e-3


def peak_by(ramp: Ramp, seconds: float) -> int:
    return max((use for at, use in ramp if at <= seconds + _ROUNDING), default=0)


def time_past(ramp: Ramp, limit: int) -> float | None:
    return next((at for at, use in ramp if use > limit), None)


def times_to_look(request: AttemptRequest, ramp: Ramp) -> list[float]:
    """List the times, from an attempt's start, when its node may have something to decide or report."""
    if not request.elastic:
        return []
    return sorted({*(at for at, _ in ramp), request.elastic.falls_by})


class RampedAttempt(NamedTuple):
    request: AttemptRequest
    ramp: Ramp
    began_at: float

    def use_at(self, now: float) -> ElasticUse:
        assert self.request.elastic
        seconds, limit = now - self.began_at + _ROUNDING, self.request.memory_limit
        steps = [min(use, limit) for _, use in self.ramp[: bisect_right(self.ramp, (seconds, 0))]] or [0]
        return ElasticUse(self.request.id, self.request.elastic, steps[-1], max(steps), seconds)


class RampedNode:
    """A simulated node. The caller ends its attempts, also those that pass their own limit."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self.attempts: dict[AttemptId, RampedAttempt] = {}
        self._reports = UseReports()

    def has_room(self, request: AttemptRequest, now: float) -> bool:
        return sum(each.needed for each in self.uses(now)) + request.booked[MEMORY] <= self.room

    def victims(self, now: float) -> dict[AttemptId, Ending]:
        return choose_victims(self.uses(now), self.room)

    def reports_due(self, now: float, *, tell_all: bool = False) -> list[PeakReport]:
        return self._reports.due(self.uses(now), tell_all=tell_all)

    def uses(self, now: float) -> list[ElasticUse]:
        return [each.use_at(now) for each in self.attempts.values() if each.request.elastic]

    @property
    def room(self) -> int:
        """The memory that is left for the elastic attempts."""
        requests = (each.request for each in self.attempts.values())
        return self._memory - sum(each.resources[MEMORY] for each in requests if not each.elastic)
