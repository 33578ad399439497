"""Reads a memory trace: our four columns, or Nextflow's trace file."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO, TypeVar

from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.quantities import MEBIBYTE, parse_memory

MOST_ROWS = 1_000_000
_LARGEST_NUMBER = 1e12
_OURS = ("template", "requested_bytes", "peak_bytes", "seconds")
_FINISHED = ("COMPLETED", "CACHED")
_UNMEASURED = ("", "-")

T = TypeVar("T")


class Trace(NamedTuple):
    rows: list[Row]
    # Tasks that did not complete, or have no request, peak or run time.
    skipped: int


class _TraceRow:
    def __init__(self, file: str, number: int, cells: dict[str, str]) -> None:
        self._file, self._number, self.cells = file, number, cells

    def read(self, column: str, parse: Callable[[str], T]) -> T:
        if column not in self.cells:
            raise InputError(
                f"{self._file}:{self._number}: the row ends before its {column}. Complete or remove it."
            )
        try:
            return parse(self.cells[column])
        except ValueError as error:
            raise InputError(f"{self._file}:{self._number}: {column}: {error}") from None


def read_trace(file: str, requested: int | None = None) -> Trace:
    """`requested` stands in for the request wherever a Nextflow trace has none."""
    try:
        with Path(file).open(newline="", encoding="utf-8-sig") as stream:
            entries = list(_entries(file, stream, requested))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{file}: not UTF-8 text. Save it as CSV UTF-8.") from None
    rows = [
        row
        for _, row in sorted(entries, key=lambda entry: entry[0])
        if row and row.request and row.peak and row.seconds
    ]
    if not rows:
        raise InputError(
            f"{file}: no row has a request, a peak and a run time. Give a trace of finished tasks."
        )
    return Trace(rows, len(entries) - len(rows))


def _entries(file: str, stream: TextIO, requested: int | None) -> Iterator[tuple[str, Row | None]]:
    """Each row, with the text by which rows sort into their order of start."""
    head = stream.read(1 << 16)
    stream.seek(0)
    first = next((line for line in head.splitlines() if line.strip(" \t,;")), "")
    reader = csv.reader(stream, delimiter=max(",\t;", key=first.count), skipinitialspace=True, strict=True)
    filled = ([cell.strip() for cell in cells] for cells in reader if any(map(str.strip, cells)))
    try:
        columns = [name.lower() for name in next(filled, [])]
        is_nextflow = _check_columns(f"{file}:{max(reader.line_num, 1)}", columns, requested)
        for count, cells in enumerate(filled):
            if count == MOST_ROWS:
                raise InputError(f"{file}: the trace is over the limit of {MOST_ROWS:,} rows. Split it.")
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{file}:{reader.line_num}: the row has more cells than the header. "
                    "Quote any that hold the separator."
                )
            line = _TraceRow(file, reader.line_num, dict(zip(columns, cells, strict=False)))
            yield _nextflow_entry(line, requested) if is_nextflow else ("", _our_row(line))
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num}: not valid CSV: {error}. Check its quotes.") from None


def _check_columns(place: str, columns: list[str], requested: int | None) -> bool:
    is_nextflow = "template" not in columns and bool({"task_id", "peak_rss", "realtime"} & set(columns))
    needed = ["process" if "process" in columns else "name", "peak_rss", "realtime"] if is_nextflow else _OURS
    if missing := [name for name in needed if name not in columns]:
        fix = (
            "Add it to Nextflow's trace.fields."
            if is_nextflow
            else f"The first row must name {', '.join(_OURS)}."
        )
        raise InputError(f"{place}: the column {missing[0]} is missing. {fix}")
    if twice := [name for name in (*needed, "memory") if columns.count(name) > 1]:
        raise InputError(f"{place}: the column {twice[0]} is there twice. Keep one.")
    if is_nextflow and "memory" not in columns and not requested:
        raise InputError(
            f"{place}: the column memory is missing, as Nextflow leaves it out by default. "
            "Add it to trace.fields, or give every task one request with --requested."
        )
    return is_nextflow


def _number(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text, re.ASCII) or float(text) > _LARGEST_NUMBER:
        raise ValueError(
            f"{text!r} is not a number of zero or more, or is far too large. Write it like 78.3."
        )
    return float(text)


def _request(text: str) -> int:
    if 0 < (size := _memory(text)) < MEBIBYTE:
        raise ValueError(f"no job runs in {size} bytes. Write bytes, or give a unit, as in 8Gi.")
    return size


def _name(text: str) -> str:
    if not text:
        raise ValueError("it is empty. Name the job's kind.")
    return text


def _our_row(line: _TraceRow) -> Row:
    return Row(
        line.read("template", _name),
        line.read("requested_bytes", _request),
        line.read("peak_bytes", _memory),
        line.read("seconds", _number),
    )


def _memory(text: str) -> int:
    return 0 if text in _UNMEASURED else parse_memory(text)


def _nextflow_time(text: str) -> float:
    """A raw trace counts milliseconds."""
    return (
        0 if text in _UNMEASURED else _number(text) / 1000 if text[-1].isdecimal() else parse_duration(text)
    )


def _nextflow_moment(text: str) -> str:
    """Both of Nextflow's own forms sort as text."""
    if text not in _UNMEASURED and not re.fullmatch(r"\d{13}|\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*", text):
        raise ValueError(
            f"{text!r} is not like 2026-01-31 09:00:00. Use Nextflow's own file, "
            "or drop start and submit to keep this order."
        )
    return text


def _nextflow_entry(line: _TraceRow, requested: int | None) -> tuple[str, Row | None]:
    cells = line.cells
    if cells.get("status", _FINISHED[0]).upper() not in _FINISHED:
        return "", None
    # A task's name is its process, then its tag in brackets.
    template = line.read("process" if "process" in cells else "name", _name).partition(" (")[0]
    request = line.read("memory", _request) if "memory" in cells else 0
    row = Row(
        template,
        request or requested or 0,
        line.read("peak_rss", _memory),
        line.read("realtime", _nextflow_time),
    )
    order = next((column for column in ("start", "submit") if column in cells), None)
    return line.read(order, _nextflow_moment) if order else "", row
