"""Nodes in best-fit order, so that finding room costs a search and not a scan."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping

from mulligan.engine.spec.quantities import CPU, GPU, MEMORY

Position = tuple[int, int, int]


def position(amounts: Mapping[str, int]) -> Position:
    """Return the key for best fit. GPUs weigh most, so other work goes elsewhere while there is room."""
    return max(amounts.get(GPU, 0), 0), max(amounts.get(CPU, 0), 0), max(amounts.get(MEMORY, 0), 0)


class NodeIndex:
    """One shelf per pair of free GPUs and cpu, each sorted by free memory."""

    def __init__(self) -> None:
        self._levels: list[tuple[int, int]] = []
        self._shelves: dict[tuple[int, int], list[tuple[int, str]]] = {}

    def add(self, name: str, free: Position) -> None:
        level = free[:2]
        if level not in self._shelves:
            self._shelves[level] = []
            insort(self._levels, level)
        insort(self._shelves[level], (free[2], name))

    def remove(self, name: str, free: Position) -> None:
        level = free[:2]
        shelf = self._shelves[level]
        del shelf[bisect_left(shelf, (free[2], name))]
        if not shelf:
            del self._shelves[level], self._levels[bisect_left(self._levels, level)]

    def with_room(self, need: Position) -> Iterator[str]:
        """Yield the nodes that have room, the tightest fit first."""
        gpus, cpu, memory = need
        levels = self._levels
        at = bisect_left(levels, (gpus, cpu))
        while at < len(levels):
            level = levels[at]
            if level[1] < cpu:
                at = bisect_left(levels, (level[0], cpu), at)
                continue
            shelf = self._shelves[level]
            if shelf[-1][0] >= memory:
                for place in range(bisect_left(shelf, (memory, "")), len(shelf)):
                    yield shelf[place][1]
            at += 1
