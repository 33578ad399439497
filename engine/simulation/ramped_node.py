"""A node whose attempts' memory follows given ramps. It decides with the code that a real node does."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.node_room import Holding, NodeRoom
from mulligan.engine.attempt.use_reports import AttemptUse, UseReports, first_holding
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


@dataclass
class RampedAttempt:
    request: AttemptRequest
    ramp: Ramp
    seconds: float
    # How far it has come in its ramp, and how long it has been paused: in all, and this time.
    worked: float = 0
    paused_seconds: float = 0
    waited: float = 0
    peak: int = 0

    @property
    def _steps_taken(self) -> int:
        return bisect_right(self.ramp, (self.worked + _ROUNDING, math.inf))

    @property
    def wanted(self) -> int:
        return self.ramp[taken - 1][1] if (taken := self._steps_taken) else 0

    @property
    def until_next_step(self) -> float:
        taken = self._steps_taken
        return min(self.ramp[taken][0] if taken < len(self.ramp) else math.inf, self.seconds) - self.worked


class RampedNode:
    def __init__(self, memory: int) -> None:
        self.room = NodeRoom[AttemptId](memory)
        self.attempts: dict[AttemptId, RampedAttempt] = {}
        self._reports = UseReports()
        self._now = 0.0

    def start(
        self, request: AttemptRequest, ramp: Ramp, seconds: float, now: float, *, may_overbook: bool = False
    ) -> bool:
        """Start an attempt if there is room, and return whether there was. Call `look` next."""
        self._pass_time(now)
        holding = first_holding(request.booked[MEMORY], request.growth, is_replica=request.spec.replicas > 1)
        holding = holding._replace(began_at=self._now)
        if not (self.room.admit(request.id, holding, self._now + _ROUNDING) or may_overbook):
            return False
        self.room.holdings[request.id] = holding
        self.attempts[request.id] = RampedAttempt(request, ramp, seconds)
        return True

    def remove(self, attempt: AttemptId, now: float) -> RampedAttempt | None:
        """Take an attempt off the node. Call `look` next."""
        self._pass_time(now)
        self.room.holdings.pop(attempt, None)
        return self.attempts.pop(attempt, None)

    def look(self, now: float) -> list[tuple[RampedAttempt, Ending]]:
        """Let the attempts take what they want by now. Remove those that end, and return them."""
        self._pass_time(now)
        ended: list[tuple[RampedAttempt, Ending]] = []
        changing = list(self.attempts)
        while changing:
            for attempt in changing:
                if ending := self._take_memory(attempt):
                    del self.room.holdings[attempt]
                    ended.append((self.attempts.pop(attempt), ending))
            before = {attempt: self.room.holdings[attempt] for attempt in self.room.paused}
            if before:
                self.room.share(self._now + _ROUNDING)
            changing = [
                attempt for attempt, holding in before.items() if self.room.holdings[attempt] != holding
            ]
        return ended

    def next_look(self, only: AttemptId | None = None) -> float | None:
        """Return when the node next has something to decide or report, about any attempt or `only` one."""
        attempts = [only] if only else self.attempts
        times = (time for attempt in attempts for time in self._times_of(attempt) if time > self._now)
        return None if (first := min(times, default=math.inf)) == math.inf else first

    def reports_due(self, *, tell_all: bool = False) -> list[PeakReport]:
        uses = [
            AttemptUse(attempt, each.request.growth, self.room.holdings[attempt])
            for attempt, each in self.attempts.items()
            if each.request.growth
        ]
        return self._reports.due(uses, self._now + _ROUNDING, tell_all=tell_all)

    def _times_of(self, attempt: AttemptId) -> list[float]:
        ran, holding = self.attempts[attempt], self.room.holdings[attempt]
        times = [self._now + (holding.patience - ran.waited if holding.is_paused else ran.until_next_step)]
        if (terms := ran.request.growth) and terms.falls_by:
            times += [holding.began_at + holding.falls_after, holding.began_at + terms.falls_by]
        return times

    def _pass_time(self, now: float) -> None:
        passed, self._now = max(now - self._now, 0), max(now, self._now)
        for attempt, ran in self.attempts.items():
            if self.room.holdings[attempt].is_paused:
                ran.waited += passed
                ran.paused_seconds += passed
            else:
                ran.worked += passed

    def _take_memory(self, attempt: AttemptId) -> Ending | None:
        """Let an attempt grow until it passes its booking, where a real one is paused. Return any ending."""
        ran, holding = self.attempts[attempt], self.room.holdings[attempt]
        if holding.gives_way:
            return Ending.OOM if holding.use > holding.request else Ending.RECLAIMED
        wanted = ran.wanted
        use = min(wanted, holding.booked + 1, holding.ceiling)
        ran.peak, ran.waited = max(ran.peak, use), ran.waited if holding.is_paused else 0
        if wanted > use == holding.ceiling <= holding.booked:
            return Ending.OOM
        if use != holding.use or holding.is_paused:
            self.room.holdings[attempt] = holding = _shown(holding, ran, use)
        is_done = ran.worked + _ROUNDING >= ran.seconds and not holding.is_paused
        return Ending.EXITED if is_done else None


def _shown(holding: Holding, ran: RampedAttempt, use: int) -> Holding:
    return holding._replace(use=use, peak=ran.peak, worked=ran.worked, waited=ran.waited + _ROUNDING)
