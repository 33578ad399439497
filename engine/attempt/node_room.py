"""How a node's attempts share its memory: who may grow, who is paused, and who gives way.

The bookings here never add up to more than the node has, so an attempt within its own is never slowed.
Supervisors import this, so it needs no library.
"""

import math
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from mulligan.engine.scheduling.booking_target import LEAST_HEADROOM, target_for

LEAST_PATIENCE = 60.0

Key = TypeVar("Key", bound=Hashable)


class Holding(NamedTuple):
    """What one attempt holds of its node's memory."""

    request: int
    ceiling: int
    booked: int
    # How long after its command began the booking falls to the target for its peak, if ever.
    falls_after: float = math.inf
    is_replica: bool = False
    # The rest is its supervisor's word. `use` is only kept current while it is over the booking.
    use: int = 0
    peak: int = 0
    began_at: float = 0
    # The seconds that it has run, and those that it has waited since it was last paused for room.
    worked: float = 0
    waited: float = 0
    gives_way: bool = False

    @property
    def is_paused(self) -> bool:
        return self.use > self.booked

    @property
    def may_fall(self) -> bool:
        return self.falls_after < math.inf

    @property
    def held(self) -> int:
        return max(self.use, self.booked)

    @property
    def patience(self) -> float:
        """The longest pause that costs less than starting again. A replica holds up its whole gang."""
        return LEAST_PATIENCE if self.is_replica else max(self.worked, LEAST_PATIENCE)

    @property
    def least_booking(self) -> int:
        """What is left of its booking once that has fallen."""
        return min(self.booked, target_for(self.peak)) if self.may_fall else self.booked


@dataclass
class NodeRoom(Generic[Key]):
    memory: int
    holdings: dict[Key, Holding] = field(default_factory=dict)

    @property
    def free(self) -> int:
        return self.memory - sum(each.held for each in self.holdings.values())

    @property
    def paused(self) -> list[Key]:
        return [key for key, each in self.holdings.items() if each.is_paused]

    def admit(self, key: Key, new: Holding, now: float) -> bool:
        """Book a new attempt, if nobody waits for room and there is enough. Return whether it was."""
        self._let_bookings_fall(now)
        if self.paused:
            return False
        if (lack := new.booked - self.free) > 0:
            # The pool lowers elastic bookings early when it learns a size, and its grant is how we hear.
            slack = {key: each.booked - each.least_booking for key, each in self.holdings.items()}
            if lack > (all_slack := sum(slack.values())):
                return False
            for lender, each in self.holdings.items():
                self.holdings[lender] = each._replace(booked=each.booked + -lack * slack[lender] // all_slack)
        self.holdings[key] = new
        return True

    def share(self, now: float, spare: int = sys.maxsize) -> None:
        """Give free room to the paused attempts, most work done first, and choose one to give way if due.

        `spare` is what the machine really has left, which others than the node's attempts use too.
        """
        self._let_bookings_fall(now)
        self._give_free_room(spare)
        if self._victim() is not None:
            # Rather than kill, take back elastic bookings' headroom. That costs their jobs a pause.
            for key, each in self.holdings.items():
                if each.may_fall and each.peak:
                    self.holdings[key] = each._replace(booked=min(each.booked, each.peak + LEAST_HEADROOM))
            self._give_free_room(spare)
        if (victim := self._victim()) is not None:
            self.holdings[victim] = self.holdings[victim]._replace(gives_way=True)

    def _let_bookings_fall(self, now: float) -> None:
        for key, each in self.holdings.items():
            if each.began_at and now - each.began_at >= each.falls_after:
                self.holdings[key] = each._replace(booked=each.least_booking)

    def _give_free_room(self, spare: int) -> None:
        free = min(self.free, spare)
        for key in sorted(self.paused, key=lambda key: -self.holdings[key].worked):
            if free >= 0 and not (each := self.holdings[key]).gives_way:
                booked = min(target_for(each.use), each.use + free, max(each.ceiling, each.use))
                self.holdings[key], free = each._replace(booked=booked), free - (booked - each.use)

    def _victim(self) -> Key | None:
        """Choose one at a time, since its room may be enough for the others."""
        holdings, paused = self.holdings, self.paused
        if any(each.gives_way for each in holdings.values()):
            return None
        if len(paused) < len(holdings):
            paused = [key for key in paused if holdings[key].waited >= holdings[key].patience]

        def order(key: Key) -> tuple[int, float]:
            """The furthest over its request goes first, and then the one that has run the least."""
            return -max(holdings[key].use - holdings[key].request, 0), holdings[key].worked

        return min(paused, key=order, default=None)
