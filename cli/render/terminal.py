"""Output. Data goes to standard output and all else to standard error, and users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from mulligan.engine.words import printable

T = TypeVar("T")

# The status of a program that SIGPIPE has ended.
READER_LEFT = 141


def say(text: str) -> None:
    print(printable(text), flush=True)


def tell(text: str) -> None:
    lines = "\n".join(f"mulligan: {line}" for line in text.split("\n"))
    # The terminal may have closed, which must not break the clean-up that follows.
    with suppress(OSError):
        print(printable(lines), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2), flush=True)


def _width(text: str) -> int:
    if text.isascii() and text.isprintable():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print plain columns that never wrap or cut, so that an id can be copied or piped."""
    lines = [
        list(headings),
        *([printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(
                cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)
            ).rstrip()
        )


def print_columns(items: Iterable[T], columns: Mapping[str, Callable[[T], object]]) -> None:
    """Print a table with a row for each item. `columns` gives each heading its cell."""
    print_table(list(columns), ([cell(each) for cell in columns.values()] for each in items))


def shown_hours(hours: float) -> str:
    return f"{hours:.1f}" if hours >= 1 else f"{hours:.4f}" if hours else "0"
