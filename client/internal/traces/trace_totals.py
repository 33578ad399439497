"""Tells the total rows that a spreadsheet adds to a trace from its jobs."""

import math
import re
from collections.abc import Sequence

from mulligan.client.internal.traces.trace_table import Line
from mulligan.engine.simulation.trace_replay import Row

_LABEL = re.compile(
    r"(total[es]?|sum|summe|gesamt|(gesamt)?ergebnis|average|max)( \(\d+ \w+\))?\W*", re.IGNORECASE
)
# Nobody names a job so. A spreadsheet's subtotal is like `align Total`.
_SURE_LABEL = re.compile(r"(.+ Total|(?i:grand total|sub-?total))\W*")
_KIND_COLUMNS = ("template", "process", "name")
# A sum may be of numbers that were then rounded for display.
_TOLERANCE = 0.01
# Fewer rows than this may add up to the next by chance.
_FEWEST_SUMMED = 3


def _labels(line: Line) -> list[str]:
    """Return the cells in which a total is named: the first, and the kind's."""
    return [next(iter(line.cells.values()), ""), *(line.cells.get(each, "") for each in _KIND_COLUMNS)]


def has_total_label(line: Line) -> bool:
    return any(_LABEL.fullmatch(each) or _SURE_LABEL.fullmatch(each) for each in _labels(line) if each)


class Totals:
    """The sums of the jobs' requests, peaks and run times."""

    def __init__(self) -> None:
        self._count, self._sums = 0, [0.0, 0.0, 0.0]

    def add(self, row: Row) -> None:
        self._count += 1
        for position, value in enumerate((row.request, row.peak, row.seconds)):
            self._sums[position] += value

    def is_total(self, line: Line, measures: Sequence[float | None], *, is_new_kind: bool) -> bool:
        """Judge a row that has a total's label, or is the last. A job, too, may be called `total`."""
        if any(map(_SURE_LABEL.fullmatch, _labels(line))):
            return True
        adds_up = [
            math.isclose(value, total, rel_tol=_TOLERANCE)
            for value, total in zip(measures, self._sums, strict=True)
            if value
        ]
        if not is_new_kind:
            return False
        if has_total_label(line):
            return None in measures or sum(adds_up) >= 2
        return self._count >= _FEWEST_SUMMED and len(adds_up) >= 2 and all(adds_up)
