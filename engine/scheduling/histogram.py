"""Counts of waiting priorities."""


class PriorityHistogram:
    """Constant time, unless the most urgent band empties. That costs one look at each band."""

    __slots__ = ("counts", "top")

    def __init__(self) -> None:
        self.counts: dict[float, int] = {}
        self.top: float | None = None

    def move(self, old: float | None, new: float | None) -> bool:
        """Moves one count. None is outside the histogram. Returns whether the top changed."""
        before = self.top
        if new is not None:
            self.counts[new] = self.counts.get(new, 0) + 1
            if self.top is None or new < self.top:
                self.top = new
        if old is not None:
            self.counts[old] -= 1
            if not self.counts[old]:
                del self.counts[old]
                if old == self.top:
                    self.top = min(self.counts, default=None)
        return self.top != before
