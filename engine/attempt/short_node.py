"""What a node decides alone about elastic attempts: which give way when it is short, and what it reports."""

from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.pool.messages import PeakReport
from mulligan.engine.retry.failure import Ending
from mulligan.engine.scheduling.elastic import ElasticTerms, target_for
from mulligan.engine.spec.quantities import MEBIBYTE

# What programs can add, at 2 GiB a second, in the time that it takes to notice and to kill.
_MOST_MARGIN = 512 * MEBIBYTE
_AS_GOOD_AS_THE_LIMIT = 0.97
# A booking is a tenth above the peak, so one that lags by a sixteenth still holds it.
_PARTS_THAT_MATTER = 16


class ElasticUse(NamedTuple):
    """An elastic attempt as its node sees it now."""

    id: AttemptId
    terms: ElasticTerms
    current: int
    peak: int
    # The time since the attempt's own command began, or None before that.
    seconds: float | None

    @property
    def excess(self) -> int:
        return self.current - self.terms.request

    @property
    def held(self) -> int:
        return max(self.current, self.terms.request if self.terms.keeps_request else 0)

    @property
    def needed(self) -> int:
        """The memory needed with room to grow, up to the request if within it, so jobs that fit stay."""
        most = self.terms.limit if self.excess > 0 else min(self.terms.request, self.terms.limit)
        return max(self.held, min(target_for(self.current), most))


def ending_for_room(used: int, terms: ElasticTerms) -> Ending:
    return Ending.OOM if used > terms.request else Ending.RECLAIMED


def read_outside_kill(peak: int, terms: ElasticTerms) -> tuple[Ending, int]:
    """Return the ending and peak of an elastic attempt that the kernel killed for a limit above its own.

    That is an OOM at its own limit only once it has booked all of that: alone on its node, it meets the
    shared limit just before its own. One that has given way before is evicted, which costs budget, so that no
    job is stopped without end.
    """
    if terms.keeps_request and min(peak, terms.request) >= terms.limit * _AS_GOOD_AS_THE_LIMIT:
        return Ending.OOM, terms.limit
    ending = ending_for_room(peak := min(peak, terms.limit - MEBIBYTE), terms)
    return Ending.EVICTED if ending is Ending.RECLAIMED and terms.keeps_request else ending, peak


def choose_victims(uses: Sequence[ElasticUse], room: int) -> dict[AttemptId, Ending]:
    """Choose the attempts to stop. `room` is the node's memory, less the bookings that are not elastic."""
    if not _is_short(uses, room):
        return {}
    over = sorted((each for each in uses if each.excess > 0), key=lambda each: -each.excess)
    within = (each for each in uses if each.excess <= 0 and not each.terms.keeps_request)
    staying, victims = list(uses), list[ElasticUse]()
    for candidate in (*over, *sorted(within, key=lambda each: each.seconds or 0)):
        if _is_short(staying, room):
            staying.remove(candidate)
            victims.append(candidate)
    # A later victim may have freed enough by itself.
    for victim in victims[-2::-1]:
        if not _is_short([*staying, victim], room):
            staying.append(victim)
            victims.remove(victim)
    return {each.id: ending_for_room(each.current, each.terms) for each in victims}


def _is_short(uses: Sequence[ElasticUse], room: int) -> bool:
    return sum(each.held for each in uses) + _MOST_MARGIN > room < sum(each.needed for each in uses)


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
