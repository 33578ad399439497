"""Which changes in its elastic attempts' use a node tells the pool, and when."""

from collections.abc import Sequence

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.short_node import ElasticUse
from mulligan.engine.pool.messages import PeakReport

# A booking is a tenth above the peak, so one that lags by a sixteenth still holds it.
_PARTS_THAT_MATTER = 16


class UseReports:
    def __init__(self) -> None:
        self._told: dict[AttemptId, int] = {}

    def due(self, uses: Sequence[ElasticUse], *, tell_all: bool = False) -> list[PeakReport]:
        """Return the changes to report, and count them as told. A rise is due at once; a fall waits."""
        self._told = {each.id: self._told.get(each.id, each.terms.booking) for each in uses}
        changes = {each.id: _booking(each) - self._told[each.id] for each in uses}
        changed = [each for each in uses if abs(changes[each.id]) * _PARTS_THAT_MATTER > self._told[each.id]]
        if not (tell_all or any(changes[each.id] > 0 or _is_overdue(each) for each in changed)):
            return []
        told = uses if tell_all else changed
        self._told |= {each.id: _booking(each) for each in told}
        return [
            PeakReport(
                job=each.id.job,
                attempt=each.id.number,
                rank=each.id.rank,
                peak=each.peak,
                is_settled=_is_settled(each),
            )
            for each in told
        ]


def _booking(use: ElasticUse) -> int:
    return use.terms.booking_for(use.peak, is_settled=_is_settled(use))


def _is_settled(use: ElasticUse) -> bool:
    return (use.seconds or 0) >= use.terms.settle_after


def _is_overdue(use: ElasticUse) -> bool:
    return (use.seconds or 0) >= use.terms.falls_by
