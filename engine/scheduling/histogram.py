"""Counts of waiting priorities."""

import heapq


class PriorityHistogram:
    """Counts by priority. A move takes constant time, or logarithmic if a band opens or the top empties."""

    __slots__ = ("_bands", "counts", "top")

    def __init__(self) -> None:
        self.counts: dict[float, int] = {}
        self.top: float | None = None
        # A heap. A band that has emptied stays in it until it comes to the top, or such bands are many.
        self._bands: list[float] = []

    def move(self, old: float | None, new: float | None) -> bool:
        """Move one count, where None is outside the histogram. Return whether the top changed."""
        counts, bands = self.counts, self._bands
        if new is not None:
            if new not in counts:
                heapq.heappush(bands, new)
            counts[new] = counts.get(new, 0) + 1
        if old is not None:
            counts[old] -= 1
            if not counts[old]:
                del counts[old]
                if len(bands) > 2 * len(counts) + 8:
                    bands[:] = sorted(counts)
                while bands and bands[0] not in counts:
                    heapq.heappop(bands)
        before, self.top = self.top, bands[0] if bands else None
        return self.top != before
