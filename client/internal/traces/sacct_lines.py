"""Splits `sacct`'s output into cells. It quotes nothing, though a name may hold `|` or a line break."""

import re
from collections.abc import Iterator

from mulligan.client.internal.traces.sacct_cells import JOB_ID
from mulligan.client.internal.traces.trace_table import Line, TraceTable

_FREE_TEXT = ("jobname", "submitline", "comment", "admincomment", "systemcomment", "constraints", "workdir")
_ANY = r"[^|\n]*"
_AMOUNT = r"[\d.]*[KMGTP]?[cn?]?"
# What the other cells look like shows which `|` belong to a text.
_CELLS = {
    **dict.fromkeys(("jobid", "jobidraw"), r"\d[^|]*"),
    **dict.fromkeys(("reqmem", "maxrss", "elapsedraw", "alloccpus", "ncpus", "nnodes", "ntasks"), _AMOUNT),
    **dict.fromkeys(_FREE_TEXT, ".*?"),
    **dict.fromkeys(("alloctres", "reqtres", "tresusageintot"), r"(?:[\w/:]+=[^|\s]*)?"),
    "state": r"[A-Z_]+(?: by \d+)?",
    "elapsed": r"[\d:-]*",
    "": "",
}
_SUBMIT_LINE = r"(?:[^|\s]*(?:sbatch|srun|salloc)\b.*?)?"


def sacct_lines(table: TraceTable, id_column: str) -> Iterator[Line]:
    """Yield the rows of an export, as `sacct` wrote it or as a spreadsheet saved it."""
    is_as_written = table.separator == "|" and not table.has_quoted_header
    splitter = _Splitter(table, id_column)
    for line in splitter.lines() if is_as_written else table.lines(splitter.rejoined):
        # Exports that were joined repeat their header.
        if line.cells.get(id_column, "").lower() != id_column:
            yield line


class _Splitter:
    def __init__(self, table: TraceTable, id_column: str) -> None:
        self._table, self._columns = table, table.columns
        self._id_position = self._columns.index(id_column)
        self._id_may_shift = any(each in _FREE_TEXT for each in self._columns[: self._id_position])
        self._patterns = [
            re.compile(r"\|".join(f"({cells.get(each, _ANY)})" for each in self._columns), re.DOTALL)
            for cells in (_CELLS | {"submitline": _SUBMIT_LINE}, _CELLS)
        ]

    def lines(self) -> Iterator[Line]:
        place, row = "", ""
        for next_place, text in self._table.unsplit_lines():
            if row and not self._starts_row(text) and self._may_continue(row):
                row += f"\n{text}"
                continue
            if row:
                yield self._line(place, row)
            place, row = next_place, text
        if row:
            yield self._line(place, row)

    def rejoined(self, cells: list[str]) -> list[str]:
        """Mend a row that a spreadsheet cut at the `|` in a text."""
        return self._fitted("|".join(cells))

    def _starts_row(self, text: str) -> bool:
        cells = text.split("|")
        if self._id_may_shift:
            return len(cells) >= len(self._columns)
        has_id = len(cells) > self._id_position + 1 and JOB_ID.fullmatch(cells[self._id_position].strip())
        return bool(has_id) or len(cells) == len(self._columns)

    def _may_continue(self, row: str) -> bool:
        return self._columns[-1] in _FREE_TEXT or not self._fitted(row)

    def _fitted(self, row: str) -> list[str]:
        found = next(filter(None, (pattern.fullmatch(row) for pattern in self._patterns)), None)
        return list(found.groups()) if found else []

    def _line(self, place: str, row: str) -> Line:
        cells = row.split("|")
        if is_too_long := len(cells) > len(self._columns):
            cells = self._fitted(row)
        return Line(place, dict(zip(self._columns, map(str.strip, cells), strict=False)), is_too_long)
