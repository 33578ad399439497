"""An attempt's use as it lies beside its log."""

from typing import Literal

from mulligan.engine.attempt.use_curve import CurrentUse
from mulligan.engine.attempt.use_stretches import Stretch
from mulligan.engine.model import Model

# A pod is sampled every five seconds.
_CURRENT_SECONDS = 15.0


class KeptUse(Model):
    format: Literal[1] = 1
    at: float
    has_ended: bool
    cpu_seconds: float | None
    latest: Stretch
    stretches: list[Stretch]
    # Set by whoever reads the file, since the clock of one who asks may be another.
    is_current: bool = False

    def as_read_at(self, now: float) -> "KeptUse":
        return self.but(is_current=not self.has_ended and now - self.at < _CURRENT_SECONDS)

    def current(self, rank: int) -> CurrentUse:
        so_far = CurrentUse(
            rank=rank,
            seconds=self.latest.seconds,
            peak_memory_bytes=max(each.memory_bytes for each in (self.latest, *self.stretches)),
            cpu_seconds=self.cpu_seconds,
        )
        return so_far.but(**self.latest._asdict()) if self.is_current else so_far


class CurrentUses(Model):
    """A node's answer on several attempts, in the order of the request."""

    uses: list[CurrentUse | None]
