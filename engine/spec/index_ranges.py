"""An array's indices, written as ranges such as `1,5,10-20:2`.

An index is what users see: in a job's id, its record and `MULLIGAN_INDEX`. Its position is its place among
the array's indices, from 0. An array counts, packs and starts its jobs by position.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

MOST_INDICES = 1_000_000
HIGHEST_INDEX = 9_999_999
_MOST_RANGES = 10_000
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_HOW_TO_WRITE = "Write a number of jobs, or indices such as 1-10, 0,3,7, 0-20:5 or 1-100%10."


class IndexRanges:
    """An array's indices, as ranges that ascend and do not overlap."""

    def __init__(self, ranges: Iterable[range]) -> None:
        self._ranges = list(ranges)
        self._first_positions = [0, *accumulate(map(len, self._ranges))]

    def __len__(self) -> int:
        return self._first_positions[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def __getitem__(self, position: int) -> int:
        which = bisect_right(self._first_positions, position) - 1
        return self._ranges[which][position - self._first_positions[which]]

    def position_of(self, index: int) -> int | None:
        which = bisect_right(self._ranges, index, key=lambda each: each.start) - 1
        if which < 0 or index not in self._ranges[which]:
            return None
        return self._first_positions[which] + self._ranges[which].index(index)

    def from_position(self, position: int) -> "IndexRanges":
        rests = (
            each[max(position - first, 0) :]
            for each, first in zip(self._ranges, self._first_positions, strict=False)
        )
        return IndexRanges(filter(None, rests))

    def __str__(self) -> str:
        return ",".join(
            f"{each[0]}"
            if len(each) == 1
            else f"{each[0]}-{each[-1]}{f':{each.step}' if each.step > 1 else ''}"
            for each in self._ranges
        )


class WrittenArray(NamedTuple):
    indices: IndexRanges
    max_parallel: int | None


def parse_array(text: str) -> WrittenArray:
    """Parse indices as Slurm's `--array` does: in any order, and an index that comes twice counts once."""
    listed, has_limit, limit = text.replace(" ", "").partition("%")
    if has_limit and not re.fullmatch("[0-9]{1,9}", limit):
        raise ValueError(f"found {text[:60]!r}. After %, write how many may run at once.")
    if re.fullmatch("[1-9][0-9]{0,2}(,0[0-9]{2})+", listed):
        raise ValueError(f"found {text[:60]!r}. A comma parts indices, so write a number without one.")
    if listed.count(",") >= _MOST_RANGES:
        raise ValueError(f"it lists over {_MOST_RANGES:,} indices or ranges. Join them into ranges.")
    ranges = sorted(map(_parse_range, listed.split(",")), key=lambda each: each.start)
    if (size := sum(map(len, ranges))) > MOST_INDICES:
        raise ValueError(f"that is {size:,} indices, and an array holds {MOST_INDICES:,}.")
    if any(earlier[-1] >= later.start for earlier, later in pairwise(ranges)):
        ranges = _as_ranges(sorted(set(chain.from_iterable(ranges))))
    return WrittenArray(IndexRanges(ranges), int(limit or 0) or None)


@lru_cache(maxsize=64)
def indices_in(text: str | None, size: int) -> IndexRanges:
    """Return the indices of a spec or a record. With no text, they count from 0."""
    return parse_array(text).indices if text else IndexRanges([range(size)])


def _parse_range(text: str) -> range:
    if not (parts := _RANGE.fullmatch(text)):
        raise ValueError(f"found {text[:60]!r}. {_HOW_TO_WRITE}")
    first, last, step = int(parts[1]), int(parts[2] or parts[1]), int(parts[3] or 1)
    if last < first or not step:
        raise ValueError(f"{text} holds no index. Write the lower one first, and a step from 1.")
    if last > HIGHEST_INDEX:
        raise ValueError(f"{last} is over the highest index, {HIGHEST_INDEX:,}.")
    return range(first, last + 1, step)


def _as_ranges(ascending: list[int]) -> list[range]:
    ranges: list[range] = []
    for index in ascending:
        last = ranges[-1] if ranges else None
        if last and (len(last) == 1 or index - last[-1] == last.step):
            ranges[-1] = range(last.start, index + 1, index - last[-1])
        else:
            ranges.append(range(index, index + 1))
    if len(ranges) > _MOST_RANGES:
        raise ValueError(f"these overlap into over {_MOST_RANGES:,} ranges. Write ranges that do not.")
    return ranges
