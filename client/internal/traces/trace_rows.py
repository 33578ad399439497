"""Collects the rows of a trace in any format, with what was left out and what was guessed."""

from collections import Counter
from typing import NamedTuple

from mulligan.engine.simulation.trace_replay import Row

NO_REQUEST, NO_PEAK = "no request", "no peak"


class Trace(NamedTuple):
    rows: list[Row]
    # How many rows were left out, by reason.
    skipped_rows: dict[str, int]
    # A warning for each optional column that was ignored, and for each guess.
    warnings: list[str]

    @property
    def skipped(self) -> int:
        return sum(self.skipped_rows.values())


def describe_skipped(trace: Trace) -> str:
    return ", ".join(f"{number:,} with {reason}" for reason, number in trace.skipped_rows.items())


def missing_measure(row: Row) -> str | None:
    """Return the reason to skip a row that lacks its request, peak or run time."""
    measures = ((NO_REQUEST, row.request), (NO_PEAK, row.peak), ("no run time", row.seconds))
    return next((reason for reason, value in measures if not value), None)


def trace_of(entries: list[Row | str], warnings: list[str]) -> Trace:
    """Make a trace from rows, and from a reason in the place of each that is skipped."""
    skipped = Counter(each for each in entries if isinstance(each, str))
    return Trace([each for each in entries if isinstance(each, Row)], dict(skipped.most_common()), warnings)
