"""Tells a memory trace's format, and reads those with a row for each job: our own, and Nextflow's."""

from collections import Counter, defaultdict
from collections.abc import Callable
from io import UnsupportedOperation
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from mulligan.client.internal.traces import sacct_export
from mulligan.client.internal.traces.benchmark_files import is_benchmark
from mulligan.client.internal.traces.benchmark_folder import read_benchmarks
from mulligan.client.internal.traces.trace_cells import (
    Numbers,
    are_serial_dates,
    decimal_marks_in,
    moment,
    name,
    sortable_moment,
)
from mulligan.client.internal.traces.trace_rows import Trace, describe_skipped, missing_measure
from mulligan.client.internal.traces.trace_table import Line, TraceTable, opened
from mulligan.client.internal.traces.trace_totals import Totals, has_total_label
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row

_OURS = ("template", "requested_bytes", "peak_bytes", "seconds")
_NEXTFLOW_MEASURES = ("memory", "peak_rss", "realtime")
_OPTIONAL = ("start", "cpus", "ramp")
_KNOWN = (*_OURS, *_NEXTFLOW_MEASURES, *_OPTIONAL, "task_id", "process", "name", "tag", "status", "submit")
_FINISHED = ("COMPLETED", "CACHED")
_SECONDS_A_DAY = 86_400
_TOO_LONG = "more cells than the header"


def read_trace(file: str, requested: int | None = None) -> Trace:
    """Read a trace file or a folder of benchmarks. `requested` stands in wherever a job has no request."""
    path = Path(file)
    try:
        if path.is_dir() or (path.is_file() and is_benchmark(path)):
            trace = read_benchmarks(path, requested)
        else:
            trace = _read_table(file, requested)
    except UnsupportedOperation:
        raise InputError(f"{file}: a pipe cannot be read twice. Save the trace to a file.") from None
    except OSError as error:
        raise InputError(f"{error.filename or file}: {error.strerror}. Check the path.") from None
    if not trace.rows:
        skipped = f" (skipped: {describe_skipped(trace)})" if trace.skipped else ""
        raise InputError(
            f"{file}: no row has a request, a peak and a run time{skipped}. Give a trace of finished tasks."
        )
    return trace


def _read_table(file: str, requested: int | None) -> Trace:
    with opened(file) as stream:
        known = (*_KNOWN, *sacct_export.COLUMNS)
        table = TraceTable(file, stream, known, lambda columns: set(_needed(columns)) <= set(columns))
        if "template" not in table.columns and not _is_nextflow(table.columns):
            if sacct_export.is_export(table.columns):
                return sacct_export.read_export(table, requested)
            sacct_export.refuse_other_forms(file, table.beginning)
        _check_columns(table, requested)
        return _TraceReader(table, requested).read()


def _is_nextflow(columns: list[str]) -> bool:
    return "template" not in columns and bool({"task_id", "peak_rss", "realtime"} & set(columns))


def _needed(columns: list[str]) -> tuple[str, ...]:
    kind = "process" if "process" in columns else "name"
    return (kind, "peak_rss", "realtime") if _is_nextflow(columns) else _OURS


def _check_columns(table: TraceTable, requested: int | None) -> None:
    place, columns = table.place, table.columns
    if missing := [column for column in _needed(columns) if column not in columns]:
        fix = (
            "Add it to Nextflow's trace.fields."
            if _is_nextflow(columns)
            else f"The header must name {', '.join(_OURS)}."
        )
        raise InputError(f"{place}: the column {missing[0]} is missing. {fix}")
    if twice := [column for column in (*_needed(columns), "memory") if columns.count(column) > 1]:
        raise InputError(f"{place}: the column {twice[0]} is there twice. Keep one.")
    if _is_nextflow(columns) and "memory" not in columns and not requested:
        raise InputError(
            f"{place}: the column memory is missing, as Nextflow leaves it out by default. "
            "Add it to trace.fields, or give every task one request with --requested."
        )


class _TraceReader:
    def __init__(self, table: TraceTable, requested: int | None) -> None:
        self._table, self._requested = table, requested
        self._is_nextflow = _is_nextflow(table.columns)
        self._start = "submit" if self._is_nextflow and "start" not in table.columns else "start"
        self._totals = Totals()
        marks = self._decimal_marks()
        # An optional column has no say in how the others are read.
        self._numbers = Numbers(marks["measures"], table.separator)
        start, cpus, ramp = (Numbers(marks[each] or marks["measures"], table.separator) for each in _OPTIONAL)
        optional: dict[str, tuple[str, Callable[[str], Any]]] = {
            "start": (self._start, moment if self._is_nextflow else start.start),
            "cpus": ("cpus", cpus.cpus),
            "ramp": ("ramp", ramp.ramp),
        }
        self._optional = {field: each for field, each in optional.items() if each[0] in table.columns}
        # Why each of a row's fields is left at its default.
        self._ignored = {
            field: f"{table.place}: the column {column} is there twice."
            for field, (column, _) in self._optional.items()
            if table.columns.count(column) > 1
        }

    def read(self) -> Trace:
        entries: list[tuple[str, int, Row]] = []
        skipped: Counter[str] = Counter()
        warnings: list[str] = []

        def take(position: int, line: Line) -> None:
            if isinstance(entry := self._entry_or_reason(line), str):
                skipped[entry] += 1
            else:
                entries.append((entry[0], position, entry[1]))

        # The rows that may be totals, which are judged once the others have been added up.
        held: list[tuple[int, Line]] = []
        for position, (line, following) in enumerate(pairwise(chain(self._table, [None]))):
            assert line
            if following is None or has_total_label(line):
                held.append((position, line))
            else:
                take(position, line)
        kinds = {row.template for _, _, row in entries}
        # The last row, if it has no label, goes first: a total above it counts it too.
        for position, line in sorted(held, key=lambda each: has_total_label(each[1])):
            if self._totals.is_total(
                line, self._measures_in(line), is_new_kind=self._kind(line) not in kinds
            ):
                skipped["a total"] += 1
                continue
            take(position, line)
            if has_total_label(line) and self._kind(line) not in kinds:
                kinds.add(self._kind(line))
                warnings.append(
                    f"{line.place}: the row is read as a job, since it is not the sum of the others. "
                    "Remove it if it is a total."
                )
        defaults = {field: Row._field_defaults[field] for field in self._ignored}
        rows = [row._replace(**defaults) for _, _, row in sorted(entries, key=lambda entry: entry[:2])]
        starts = [row.start for row in rows if row.start is not None]
        first, unit = min(starts, default=0), 1
        if not self._is_nextflow and are_serial_dates(starts):
            unit = _SECONDS_A_DAY
            warnings.append(
                f"{self._table.place}: start: numbers such as {first} are read as a spreadsheet's dates, "
                "which count days. If they are seconds, count them from 0."
            )
        # A spreadsheet keeps a time to the millisecond.
        digits = 6 if unit == 1 else 3
        return Trace(
            [
                row if row.start is None else row._replace(start=round((row.start - first) * unit, digits))
                for row in rows
            ],
            dict(skipped.most_common()),
            [*warnings, *(f"{why} The column is ignored." for why in self._ignored.values())],
        )

    def _kind(self, line: Line) -> str:
        return line.cells.get(_needed(self._table.columns)[0], "").partition(" (")[0]

    def _measures_in(self, line: Line) -> list[float | None]:
        """Read a row's request, peak and run time, with None for each that it lacks."""
        numbers, measures = self._numbers, list[float | None]()
        columns = _NEXTFLOW_MEASURES if self._is_nextflow else _OURS[1:]
        parsers = (
            numbers.memory,
            numbers.memory,
            numbers.nextflow_time if self._is_nextflow else numbers.number,
        )
        for column, parse in zip(columns, parsers, strict=True):
            try:
                measures.append(parse(line.cells.get(column, "")) or None)
            except ValueError:
                measures.append(None)
        return measures

    def _decimal_marks(self) -> dict[str, set[str]]:
        measures = _NEXTFLOW_MEASURES if self._is_nextflow else _OURS[1:]
        marks: dict[str, set[str]] = defaultdict(set)
        for line in filter(self._is_finished, self._table):
            marks["measures"] |= decimal_marks_in(" ".join(line.cells.get(each, "") for each in measures))
            for column in _OPTIONAL:
                marks[column] |= decimal_marks_in(line.cells.get(column, ""))
        return marks

    def _is_finished(self, line: Line) -> bool:
        return not self._is_nextflow or line.cells.get("status", _FINISHED[0]).upper() in _FINISHED

    def _entry_or_reason(self, line: Line) -> tuple[str, Row] | str:
        """Return a row with the text by which it sorts into the order of start, or why it is skipped."""
        if not self._is_finished(line):
            return "an unfinished task"
        try:
            order, row = self._nextflow_entry(line) if self._is_nextflow else ("", self._our_row(line))
        except InputError:
            if not line.was_too_long:
                raise
            if self._is_nextflow:
                return _TOO_LONG
            raise InputError(
                f"{line.place}: the row has {_TOO_LONG}. Quote any that hold the separator."
            ) from None
        self._totals.add(row)
        if reason := missing_measure(row):
            return reason
        return order, row._replace(**self._optional_fields(line))

    def _our_row(self, line: Line) -> Row:
        return Row(
            line.read("template", name),
            line.read("requested_bytes", self._numbers.request),
            line.read("peak_bytes", self._numbers.memory),
            line.read("seconds", self._numbers.number),
        )

    def _nextflow_entry(self, line: Line) -> tuple[str, Row]:
        cells = line.cells
        # A task's name is its process, then its tag in brackets.
        template = line.read("process" if "process" in cells else "name", name).partition(" (")[0]
        request = line.read("memory", self._numbers.request) if "memory" in cells else 0
        row = Row(
            template,
            request or self._requested or 0,
            line.read("peak_rss", self._numbers.memory),
            line.read("realtime", self._numbers.nextflow_time),
        )
        order = next((column for column in ("start", "submit") if column in cells), None)
        return line.read(order, sortable_moment) if order else "", row

    def _optional_fields(self, line: Line) -> dict[str, Any]:
        fields = {}
        for field, (column, parse) in self._optional.items():
            try:
                fields[field] = parse(line.cells.get(column, ""))
            except ValueError as error:
                self._ignored.setdefault(field, f"{line.place}: {column}: {error}")
        return fields
