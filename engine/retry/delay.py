"""The requeue delay."""

import math
import random
from typing import NamedTuple

from mulligan.engine.spec.policy import Backoff, Growth


class BackoffCurve(NamedTuple):
    initial_delay: float = 10.0
    growth: Growth = "exponential"
    factor: float = 2.0
    max_delay: float = 600.0
    jitter: float = 0.1

    def delay(self, number: int, seed: str) -> float:
        """Return the delay before the delayed retry with this number, counted from 1."""
        full = min(self._uncapped(number), self.max_delay)
        return round(full * (1 - self.jitter * random.Random(seed).random()), 3)

    def _uncapped(self, number: int) -> float:
        if self.growth == "none" or not self.initial_delay:
            return self.initial_delay
        try:
            return self.initial_delay * (number if self.growth == "linear" else self.factor ** (number - 1))
        except OverflowError:
            return math.inf


def merge_backoffs(*weakest_first: Backoff | None) -> BackoffCurve | None:
    levels = [level for level in weakest_first if level]
    if not levels:
        return None
    return BackoffCurve(**{name: value for level in levels for name, value in level if value is not None})
