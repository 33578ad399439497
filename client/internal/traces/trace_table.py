"""Finds the table in a trace file: its header below any titles, its separator, and its rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

from mulligan.engine.errors import InputError

MOST_ROWS = 1_000_000
_MOST_TITLE_LINES = 200
_SEPARATORS = ",\t;|"
# The columns in which Nextflow writes a task's tag, and never quotes it.
_TAGGED = ("name", "template", "tag")

# One cell of Snakemake's extended benchmark lists all of a job's inputs.
csv.field_size_limit(1 << 26)

T = TypeVar("T")


class Line(NamedTuple):
    place: str
    cells: dict[str, str]
    # Whether the line had more cells than the header. Unless a tag explains them, `cells` is empty.
    was_too_long: bool = False

    def read(self, column: str, parse: Callable[[str], T]) -> T:
        if column not in self.cells:
            raise InputError(f"{self.place}: the row ends before its {column}. Complete or remove it.")
        try:
            return parse(self.cells[column])
        except ValueError as error:
            raise InputError(f"{self.place}: {column}: {error}") from None


class _Header(NamedTuple):
    lines_above: int
    separator: str
    columns: list[str]


@contextmanager
def opened(file: str) -> Iterator[TextIO]:
    try:
        with Path(file).open(newline="", encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeError:
        raise InputError(f"{file}: not UTF-8 text. Save it as CSV UTF-8.") from None


class TraceTable:
    def __init__(
        self, file: str, stream: TextIO, known: Collection[str], is_header: Callable[[list[str]], bool]
    ) -> None:
        """Find the header. If no line is a whole header, take the one that comes closest."""
        self._file, self._stream = file, stream
        lines = list(islice(stream, _MOST_TITLE_LINES))
        headers = list(_possible_headers(lines, known))
        self._lines_above, self.separator, self.columns = max(
            headers,
            key=lambda each: len(known) if is_header(each.columns) else len({*known} & {*each.columns}),
            default=_Header(0, ",", []),
        )
        self.place = f"{file}:{self._lines_above + 1}"
        self.beginning = "".join(lines)
        self.has_quoted_header = bool(lines) and '"' in lines[self._lines_above]

    def __iter__(self) -> Iterator[Line]:
        return self.lines(self._with_whole_tags)

    def lines(self, rejoin: Callable[[list[str]], list[str]]) -> Iterator[Line]:
        """Yield the rows. `rejoin` mends one with too many cells, or returns no cells if it cannot."""
        self._stream.seek(0)
        reader = _reader(islice(self._stream, self._lines_above, None), self.separator)
        filled = ([cell.strip() for cell in cells] for cells in reader if any(map(str.strip, cells)))
        try:
            for count, cells in enumerate(islice(filled, 1, None)):
                self._check_limit(count)
                if is_too_long := any(cells[len(self.columns) :]):
                    cells = rejoin(cells)
                place = f"{self._file}:{self._lines_above + reader.line_num}"
                yield Line(place, dict(zip(self.columns, cells, strict=False)), is_too_long)
        except csv.Error as error:
            raise InputError(
                f"{self._file}:{self._lines_above + reader.line_num}: "
                f"not valid CSV: {error}. Check its quotes."
            ) from None

    def unsplit_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the place and text of each filled line below the header, for a format that is not CSV."""
        self._stream.seek(0)
        for count, text in enumerate(islice(self._stream, self._lines_above + 1, None)):
            self._check_limit(count)
            if text.replace(self.separator, "").strip():
                yield f"{self._file}:{self._lines_above + count + 2}", text.rstrip("\r\n")

    def _check_limit(self, rows_read: int) -> None:
        if rows_read == MOST_ROWS:
            raise InputError(f"{self._file}: the trace is over the limit of {MOST_ROWS:,} rows. Split it.")

    def _with_whole_tags(self, cells: list[str]) -> list[str]:
        """Rejoin the cells that an unquoted tag was cut into. Empty if that does not explain the extras."""
        tagged = [position for position, column in enumerate(self.columns) if column in _TAGGED]
        # Empty cells at the end may be the row's own, or only padding.
        filled = max(position for position, cell in enumerate(cells) if cell) + 1
        for length in range(filled, len(cells) + 1):
            if not tagged or (length - len(self.columns)) % len(tagged):
                continue
            pieces, joined = (length - len(self.columns)) // len(tagged) + 1, cells[:length]
            for position in tagged:
                tag = joined[position : position + pieces]
                is_in_brackets = "(" in tag[0] and tag[-1].endswith(")")
                if self.columns[position] != "tag" and not is_in_brackets:
                    break
                joined[position : position + pieces] = [self.separator.join(tag)]
            else:
                return joined
        return []


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _possible_headers(lines: list[str], known: Collection[str]) -> Iterator[_Header]:
    separators = _SEPARATORS
    for position, line in enumerate(lines):
        if declared := re.fullmatch(r'"?sep=([^"\r\n])"?[\s,;]*', line, re.IGNORECASE):
            separators = declared[1] + _SEPARATORS
        elif line.strip(" \t,;\r\n"):
            for separator in sorted(separators, key=line.count, reverse=True):
                try:
                    names = next(_reader(lines[position:], separator))
                except csv.Error:
                    continue
                yield _Header(position, separator, _columns(names, known))


def _columns(names: list[str], known: Collection[str]) -> list[str]:
    """Normalize column names: `Peak Bytes` is peak_bytes, unless another column has exactly that name."""
    written = [name.strip().lower() for name in names]
    meant = {name.replace("_", ""): name for name in known if name not in written}
    return [meant.get(re.sub(r"[\s_-]", "", name), name) for name in written]
