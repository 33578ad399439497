"""How far an attempt may grow in place, and how its booking follows its use."""

from typing import Annotated, NamedTuple

from pydantic import Field

from mulligan.engine.model import Model
from mulligan.engine.scheduling.booking_target import target_for

# While elastic attempts run on a node, one part in this many is kept for their growth.
NODE_PARTS = 10
_LONGEST_FALL_DELAY = 3.0


class GrowthRule(Model):
    """The part of a shape that says how its policy lets it grow."""

    # The most that the policy's retries would give it.
    most: int
    # Set under elastic memory, where a booking also falls.
    settle_after: float | None = None
    # Once it has given way or run out, an elastic job's booking stays at least its request.
    keeps_request: bool = False

    @property
    def is_elastic(self) -> bool:
        return self.settle_after is not None


class GrowthTerms(Model):
    """The memory figures of an attempt that may grow, and for a gang of each replica."""

    request: int
    # What it starts with.
    booking: int
    ceiling: Annotated[int, Field(alias="limit")]
    settle_after: float | None = None
    keeps_request: bool = False

    @classmethod
    def only_rising(cls, request: int, ceiling: int) -> "GrowthTerms":
        return cls(request=request, booking=request, ceiling=ceiling)

    @property
    def is_elastic(self) -> bool:
        return self.settle_after is not None

    @property
    def may_fall(self) -> bool:
        return self.is_elastic and not self.keeps_request

    @property
    def falls_by(self) -> float | None:
        return None if self.settle_after is None else fall_deadline(self.settle_after)

    def booking_for(self, peak: int, *, is_settled: bool, until_settled: int | None = None) -> int:
        if not self.is_elastic and peak <= self.booking:
            return self.booking
        floor = 0 if is_settled and self.may_fall else until_settled or self.booking
        return min(max(floor, target_for(peak)), self.ceiling)

    def mean_booking(self, peak: int, seconds: float) -> int:
        """Estimate the mean booking, as if the peak came at once and no sibling taught anything."""
        unsettled = min(self.falls_by / seconds, 1) if self.falls_by and seconds > 0 else 1
        before, after = (self.booking_for(peak, is_settled=each) for each in (False, True))
        return round(before * unsettled + after * (1 - unsettled))


class PlacementUse(NamedTuple):
    """What a node has reported of one replica. The first three fields never go back."""

    peak: int = 0
    is_settled: bool = False
    # The node's time of the latest report, which alone says whether the replica is paused for room.
    as_of: float = 0
    is_paused: bool = False

    def merged(self, other: "PlacementUse") -> "PlacementUse":
        latest = other if other.as_of >= self.as_of else self
        return latest._replace(
            peak=max(self.peak, other.peak), is_settled=self.is_settled or other.is_settled
        )


class GrowingBooking(NamedTuple):
    terms: GrowthTerms
    # The first booking, or a smaller size that was learned since.
    until_settled: int
    placements: tuple[PlacementUse, ...]

    @classmethod
    def new(cls, terms: GrowthTerms, replicas: int) -> "GrowingBooking":
        return cls(terms, terms.booking, (PlacementUse(),) * replicas)

    def memory_of(self, rank: int) -> int:
        use = self.placements[rank]
        if not (use.peak or use.is_settled):
            return self.until_settled
        return self.terms.booking_for(use.peak, is_settled=use.is_settled, until_settled=self.until_settled)

    def with_use(self, rank: int, use: PlacementUse) -> "GrowingBooking":
        merged = self.placements[rank].merged(use)
        return self._replace(placements=(*self.placements[:rank], merged, *self.placements[rank + 1 :]))


def fall_deadline(settle_after: float) -> float:
    """Return when a booking must fall: a moment after it settles, so that several share a message."""
    return settle_after + min(settle_after / 4, _LONGEST_FALL_DELAY)
