"""Picks rows of a table of results by what a user typed, such as `rate=0.1 loss<0.5 resnet`."""

import operator
import re
import shlex
from collections.abc import Callable
from decimal import Decimal

from mulligan.engine.errors import InputError
from mulligan.engine.reports import job_text
from mulligan.engine.reports.result_table import ResultRow, ResultTable, cell_text

_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OTHER_SPELLINGS = {"==": "=", "=<": "<=", "=>": ">=", "<>": "!=", "=!": "!="}
_SIGN = "[=!<>]=|=[<>!]|<>|[=<>]"
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?|Infinity)")


def matching_rows(table: ResultTable, typed: str) -> ResultTable:
    """Keep the rows that meet every comparison, and that hold every other word somewhere."""
    # Spaces around a sign go, unless they are within quotes.
    tight = re.sub(rf"""("[^"]*"|'[^']*')|\s*({_SIGN})\s*""", lambda found: found[1] or found[2], typed)
    try:
        words = shlex.split(tight)
    except ValueError:
        raise InputError("the filter has a quote or a backslash that nothing follows.") from None
    tests = [_test_for(each, table.columns) for each in words]
    return table._replace(rows=[row for row in table.rows if all(test(row) for test in tests)])


def _test_for(word: str, columns: list[str]) -> Callable[[ResultRow], bool]:
    if not (parts := re.fullmatch(rf"(.+?)({_SIGN})(.*)", word, re.S)):
        return lambda row: word.casefold() in _all_text(row).casefold()
    column, sign, wanted = parts[1], _OTHER_SPELLINGS.get(parts[2], parts[2]), parts[3]
    if column not in columns:
        raise InputError(f"there is no column {column!r}. These jobs have {', '.join(columns)}.")
    wanted = wanted.capitalize() if column == "state" else wanted
    compare, is_order = _COMPARISONS[sign], sign not in ("=", "!=")
    if is_order and not _NUMBER.fullmatch(wanted):
        raise InputError(f"{word}: {sign} compares numbers, such as 0.5 or 1e-3.")

    def test(row: ResultRow) -> bool:
        # The page has words of its own for some states.
        found = (
            wanted if (column, wanted) == ("state", row.record.state) else cell_text(row.values.get(column))
        )
        if _NUMBER.fullmatch(found) and _NUMBER.fullmatch(wanted):
            return bool(compare(Decimal(found), Decimal(wanted)))
        return not is_order and bool(compare(found, wanted))

    return test


def _all_text(row: ResultRow) -> str:
    errors = (f"{each.error or ''} {job_text.category(each)}" for each in row.record.attempts[-1:])
    return "\n".join([row.record.name, *map(cell_text, row.values.values()), *errors])
