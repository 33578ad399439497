"""Jobs' parameters beside their results, as rows that can be sorted."""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from mulligan.engine.attempt.result import NOT_FINITE
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord

_OWN_COLUMNS = ("id", "state")
_WHOLE_RESULT = "result"
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


class ResultRow(NamedTuple):
    record: JobRecord
    # The row's values, by column. A missing value is None, or absent.
    values: dict[str, object]


class ResultTable(NamedTuple):
    columns: list[str]
    rows: list[ResultRow]

    def sorted_by(self, field: str) -> "ResultTable":
        """Sort by `field`, or down by `-field`. Numbers come first, then text, NaN or infinity, and gaps."""
        column = field if field in self.columns else field.removeprefix("-")
        if column not in self.columns:
            raise InputError(f"there is no field {column!r}. These jobs have {', '.join(self.columns)}.")
        numbers, texts, missing = (
            list[tuple[Decimal, ResultRow]](),
            list[tuple[str, ResultRow]](),
            list[ResultRow](),
        )
        not_finite = list[ResultRow]()
        for row in self.rows:
            if (value := row.values.get(column)) is None:
                missing.append(row)
            elif value in NOT_FINITE:
                not_finite.append(row)
            elif is_numeral(text := cell_text(value)):
                numbers.append((Decimal(text), row))
            else:
                texts.append((text, row))
        numbers.sort(key=lambda each: each[0], reverse=column != field)
        texts.sort(key=lambda each: each[0], reverse=column != field)
        return self._replace(rows=[row for _, row in (*numbers, *texts)] + not_finite + missing)


def result_table(records: Sequence[JobRecord]) -> ResultTable:
    """Make a table of jobs. A column whose name is taken gets `params.` or `result.` before it."""
    columns = list(_OWN_COLUMNS)
    whole = [] if all(isinstance(each.result, dict | None) for each in records) else [_WHOLE_RESULT]
    taken = {*columns, *whole}
    params = _columns_for([each.params or {} for each in records], "params.", taken)
    keys = _columns_for([_as_object(each.result) for each in records], "result.", taken)
    columns += [*params.values(), *keys.values(), *whole]

    def row_of(record: JobRecord) -> ResultRow:
        values: dict[str, object] = {"id": record.id, "state": record.state.value}
        values |= {params[name]: value for name, value in (record.params or {}).items()}
        values |= {params[name]: typed for name, typed in (record.spellings or {}).items()}
        values |= {keys[key]: value for key, value in _as_object(record.result).items()}
        if not isinstance(record.result, dict | None):
            values[_WHOLE_RESULT] = record.result
        return ResultRow(record, values)

    return ResultTable(columns, list(map(row_of, records)))


def cell_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_numeral(text: str) -> bool:
    return bool(_NUMERAL.fullmatch(text))


def _as_object(result: object) -> dict[str, object]:
    """Flatten a result into columns. Each field of a nested object is one too, such as `val.loss`."""
    flat: dict[str, object] = {}
    if isinstance(result, dict):
        for key, value in result.items():
            inner = {f"{key}.{name}": each for name, each in _as_object(value).items()}
            flat |= inner if inner and inner.keys().isdisjoint(result) else {key: value}
    return flat


def _columns_for(objects: Sequence[Mapping[str, object]], prefix: str, taken: set[str]) -> dict[str, str]:
    """Name a column for each key, in the order in which they first appear, and add the names to `taken`."""
    columns = {}
    for key in dict.fromkeys(key for each in objects for key in each):
        column = key
        while column in taken:
            column = prefix + column
        taken.add(column)
        columns[key] = column
    return columns
