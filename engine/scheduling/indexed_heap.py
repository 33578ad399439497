"""Jobs by priority and age."""

import heapq
from collections.abc import Iterator

Entry = tuple[float, int, str]


class HeapSlot:
    """Where an entry lies in its heap, kept by the heap."""

    __slots__ = ("at", "entry")

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.at = 0


class IndexedHeap:
    """A binary heap whose entries know their place.

    Most entries lie near the leaves, so changing or removing one takes a step or two on average. A sorted
    list would take a search, whose cache misses grow with the backlog.
    """

    __slots__ = ("_heap",)

    def __init__(self) -> None:
        self._heap: list[HeapSlot] = []

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Entry]:
        """Iterate over the entries in no useful order."""
        return (place.entry for place in self._heap)

    @property
    def first(self) -> Entry:
        return self._heap[0].entry

    def in_order(self) -> Iterator[Entry]:
        """Yield the entries in order, at a cost that grows only with how many are taken."""
        frontier = [(place.entry, 0) for place in self._heap[:1]]
        while frontier:
            entry, at = heapq.heappop(frontier)
            yield entry
            for child in self._heap[2 * at + 1 : 2 * at + 3]:
                heapq.heappush(frontier, (child.entry, child.at))

    def add(self, entry: Entry) -> HeapSlot:
        place = HeapSlot(entry)
        self._heap.append(place)
        self._rise(place, len(self._heap) - 1)
        return place

    def change(self, place: HeapSlot, entry: Entry) -> None:
        move = self._rise if entry < place.entry else self._sink
        place.entry = entry
        move(place, place.at)

    def remove(self, place: HeapSlot) -> None:
        if (last := self._heap.pop()) is not place:
            (self._rise if last.entry < place.entry else self._sink)(last, place.at)

    def _rise(self, place: HeapSlot, at: int) -> None:
        heap = self._heap
        while at and place.entry < (parent := heap[(at - 1) // 2]).entry:
            heap[at], parent.at, at = parent, at, parent.at
        heap[at], place.at = place, at

    def _sink(self, place: HeapSlot, at: int) -> None:
        heap = self._heap
        while (left := 2 * at + 1) < len(heap):
            child = heap[left + (left + 1 < len(heap) and heap[left + 1].entry < heap[left].entry)]
            if place.entry < child.entry:
                break
            heap[at], child.at, at = child, at, child.at
        heap[at], place.at = place, at
