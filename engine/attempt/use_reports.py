"""What a node books for an attempt at its start, and which changes of its use the pool is told of."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_room import Holding
from mulligan.engine.pool.messages import PeakReport
from mulligan.engine.scheduling.growth import GrowthTerms

# A booking is a twelfth above the peak, so one that lags by a sixteenth still holds it.
_PARTS_THAT_MATTER = 16


def first_holding(memory: int, terms: GrowthTerms | None, *, is_replica: bool) -> Holding:
    if not terms:
        return Holding(request=memory, ceiling=memory, booked=memory)
    return Holding(
        request=terms.request,
        ceiling=terms.ceiling,
        booked=terms.booking,
        falls_after=terms.settle_after if terms.may_fall and terms.settle_after else math.inf,
        is_replica=is_replica,
    )


class AttemptUse(NamedTuple):
    """An attempt that may grow, as its node sees it now."""

    id: AttemptId
    terms: GrowthTerms
    holding: Holding

    def has_run(self, seconds: float | None, now: float) -> bool:
        return bool(seconds and self.holding.began_at and now - self.holding.began_at >= seconds)

    def booking(self, now: float) -> int:
        """Return what the pool would book if it were told now."""
        is_settled = self.has_run(self.terms.settle_after, now)
        return self.terms.booking_for(self.holding.peak, is_settled=is_settled)


class UseReports:
    def __init__(self) -> None:
        # The booking that the pool has for each attempt, and whether it takes the attempt for paused.
        self._told: dict[AttemptId, tuple[int, bool]] = {}

    def due(self, uses: Sequence[AttemptUse], now: float, *, tell_all: bool = False) -> list[PeakReport]:
        """Return the changes to report, and count them as told. Only a fall waits for others."""
        self._told = {each.id: self._told.get(each.id, (each.terms.booking, False)) for each in uses}
        changed, is_urgent = [], tell_all
        for each in uses:
            booking, was_paused = self._told[each.id]
            change = each.booking(now) - booking
            if each.holding.is_paused != was_paused or (tell_all and each.holding.peak):
                changed.append(each)
                is_urgent = True
            elif abs(change) * _PARTS_THAT_MATTER > booking:
                changed.append(each)
                is_urgent |= change > 0 or each.has_run(each.terms.falls_by, now)
        if not is_urgent:
            return []
        self._told |= {each.id: (each.booking(now), each.holding.is_paused) for each in changed}
        return [
            PeakReport(
                job=each.id.job,
                attempt=each.id.number,
                rank=each.id.rank,
                peak=each.holding.peak,
                is_settled=each.has_run(each.terms.settle_after, now),
                as_of=round(now, 3),
                is_paused=each.holding.is_paused,
            )
            for each in changed
        ]
