"""How Slurm's commands print tables: by a format of `%` letters, and by a list of fields."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from mulligan.adapters.slurm.commands.job_rows import in_parallel
from mulligan.engine.errors import InputError
from mulligan.engine.words import printable

R = TypeVar("R")
_LETTER = re.compile(r"%(\.?)(#|[0-9]{0,3})(.?)")
_LONG_FIELD = re.compile(r"([\w-]*)(?::(\.?)([0-9]{0,3})(.*))?")
_LONG_WIDTH = 20


class Column(NamedTuple, Generic[R]):
    heading: str
    read: Callable[[R], object]
    # In a list of fields. Below zero, the cell is aligned to the left.
    width: int = 10
    # An id that is cut would name another job.
    may_be_cut: bool = True


def _one_line(value: object) -> str:
    return printable(str(value)).replace("\n", " ")


def as_letters(names: str, letters: Mapping[str, str]) -> str:
    """Convert the value of `--Format` to one of `--format`."""
    layout = ""
    for entry in names.split(","):
        if not ((field := _LONG_FIELD.fullmatch(entry.strip())) and field[1].lower() in letters):
            raise InputError(f"--Format: Mulligan lacks {entry[:60]!r}. It has {', '.join(letters)}.")
        width = _LONG_WIDTH if field[3] is None else field[3]
        layout += f"%{field[2] or ''}{width}{letters[field[1].lower()]}{(field[4] or '').replace('%', '%%')}"
    return layout


def letters_in(layout: str, columns: Mapping[str, Column[R]]) -> list[str]:
    letters = [field[3] for field in _LETTER.finditer(layout) if field[3] != "%"]
    if unknown := [each for each in letters if each not in columns]:
        known = ", %".join(filter(str.isalpha, columns))
        raise InputError(f"--format: Mulligan lacks %{unknown[0]}. It has %{known}.")
    return letters


def print_by_letters(
    layout: str, columns: Mapping[str, Column[R]], rows: Sequence[R], given: Mapping[str, str]
) -> None:
    """Print rows by a format such as `%.18i %j`. The width `#` is that of the widest cell."""
    if (has_header := "noheader" not in given) and "long" in given:
        print(time.strftime("%a %b %d %H:%M:%S %Y"))
    letters = letters_in(layout, columns)
    lines = in_parallel(lambda row: {each: _one_line(columns[each].read(row)) for each in letters}, rows)
    lines[:0] = [{each: columns[each].heading for each in letters}] if has_header else []
    widest = {each: max((len(line[each]) for line in lines), default=0) for each in letters}

    def filled(line: Mapping[str, str]) -> Callable[[re.Match[str]], str]:
        def cell(field: re.Match[str]) -> str:
            if (letter := field[3]) == "%":
                return "%"
            width = widest[letter] + 1 if field[2] == "#" else int(field[2] or 0) or len(line[letter])
            text = line[letter][:width] if columns[letter].may_be_cut else line[letter]
            return text.rjust(width) if field[1] else text.ljust(width)

        return cell

    for line in lines:
        print(_LETTER.sub(filled(line), layout))


def fields_in(names: str, columns: Iterable[Column[R]]) -> list[Column[R]]:
    """Look fields up by the beginning of their names. One may have a width, as in `State%20`."""
    known, found = {each.heading.replace(" ", "").lower(): each for each in columns}, []
    for entry in filter(None, map(str.strip, names.split(","))):
        name, _, width = entry.lower().partition("%")
        column = known.get(name) or next((known[each] for each in known if each.startswith(name)), None)
        if not (column and re.fullmatch("(-?[0-9]{1,4})?", width)):
            raise InputError(f'Invalid field requested: "{entry[:60]}"')
        found.append(column._replace(width=int(width or 0) or column.width))
    return found


def print_by_fields(columns: Sequence[Column[R]], rows: Sequence[R], given: Mapping[str, str]) -> None:
    """Print rows as `sacct` does, by its options `parsable`, `parsable2`, `delimiter` and `noheader`."""
    lines = in_parallel(lambda row: [_one_line(each.read(row)) for each in columns], rows)
    has_header, mark = "noheader" not in given, given.get("delimiter", "|")
    if "parsable" in given or "parsable2" in given:
        for line in [[each.heading for each in columns]] * has_header + lines:
            print(mark.join(line) + ("" if "parsable2" in given else mark))
        return
    header = [
        [each.heading[: abs(each.width)] for each in columns],
        ["-" * abs(each.width) for each in columns],
    ]
    for line in header * has_header + lines:
        print("".join(f"{_fitted(text, column)} " for text, column in zip(line, columns, strict=True)))


def _fitted(text: str, column: Column[R]) -> str:
    if len(text) > (width := abs(column.width)) and column.may_be_cut:
        text = f"{text[: width - 1]}+"
    return text.rjust(width) if column.width > 0 else text.ljust(width)
