"""An elastic attempt's three numbers, and how its booking follows its use."""

from typing import NamedTuple

from mulligan.engine.model import Model
from mulligan.engine.spec.quantities import MEBIBYTE

# While elastic attempts run on a node, one part in this many is kept for their growth.
NODE_PARTS = 10
_LEAST_HEADROOM, _MOST_HEADROOM = 8 * MEBIBYTE, 64 * MEBIBYTE
_LONGEST_FALL_DELAY = 3.0


class Elasticity(Model):
    """The part of a shape that says how its elastic policy applies."""

    settle_after: float
    # The most that the policy would grow it to.
    most: int
    # Once it has given way or run out, its booking stays at least its request.
    keeps_request: bool = False


class ElasticTerms(Model):
    """The elastic memory figures of one attempt, and for a gang of each replica."""

    request: int
    # What it starts with.
    booking: int
    limit: int
    settle_after: float
    keeps_request: bool = False

    @property
    def falls_by(self) -> float:
        return fall_deadline(self.settle_after)

    def booking_for(self, peak: int, *, is_settled: bool, until_settled: int | None = None) -> int:
        floor = 0 if is_settled and not self.keeps_request else until_settled or self.booking
        return min(max(floor, target_for(peak)), self.limit)

    def mean_booking(self, peak: int, seconds: float) -> int:
        """Estimate the mean booking, as if the peak came at once and no sibling taught anything."""
        unsettled = min(self.falls_by / seconds, 1) if seconds > 0 else 1
        before, after = (self.booking_for(peak, is_settled=each) for each in (False, True))
        return round(before * unsettled + after * (1 - unsettled))


class PlacementUse(NamedTuple):
    """What a node has reported of one replica. Neither field ever goes back."""

    peak: int = 0
    is_settled: bool = False


class ElasticBooking(NamedTuple):
    terms: ElasticTerms
    # The first booking, or a smaller size that was learned since.
    until_settled: int
    placements: tuple[PlacementUse, ...]

    @classmethod
    def new(cls, terms: ElasticTerms, replicas: int) -> "ElasticBooking":
        return cls(terms, terms.booking, (PlacementUse(),) * replicas)

    def memory_of(self, rank: int) -> int:
        peak, is_settled = self.placements[rank]
        if not (peak or is_settled):
            return self.until_settled
        return self.terms.booking_for(peak, is_settled=is_settled, until_settled=self.until_settled)

    def with_use(self, rank: int, use: PlacementUse) -> "ElasticBooking":
        known = self.placements[rank]
        merged = PlacementUse(max(known.peak, use.peak), known.is_settled or use.is_settled)
        return self._replace(placements=(*self.placements[:rank], merged, *self.placements[rank + 1 :]))


def target_for(peak: int) -> int:
    return peak + peak // 10 + min(max(peak, _LEAST_HEADROOM), _MOST_HEADROOM)


def fall_deadline(settle_after: float) -> float:
    """Return when a booking must fall: a moment after it settles, so that several share a message."""
    return settle_after + min(settle_after / 4, _LONGEST_FALL_DELAY)
