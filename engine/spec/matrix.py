"""A sweep: one index of an array for each combination of some values."""

import math
import re
from collections.abc import Mapping, Sequence, Sized
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from mulligan.engine.spec.base import Argument

MOST_AXES = 32
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(?P<fraction>\.[0-9]+)?(?P<exponent>[eE][-+]?[0-9]{1,2})?")
# Hexadecimal that happens to have one letter. Nobody writes a number so, unlike 1e10 or 25e6.
_LIKE_A_HASH = re.compile(r"[0-9]{2,}[eE][0-9]{2}|[0-9]{4,}[eE][0-9]")

Axis = Annotated[
    tuple[Annotated[Argument, Field(max_length=4096)], ...],
    Field(min_length=1),
    BeforeValidator(lambda values: [values] if isinstance(values, str) else values),
]
Matrix = Annotated[dict[Argument, Axis], Field(max_length=MOST_AXES)]
Params = dict[str, int | float | str]


def size_of(matrix: Mapping[str, object]) -> int:
    """Count the combinations of a matrix, which need not have been checked yet."""
    lists = (axis for axis in matrix.values() if isinstance(axis, Sized) and not isinstance(axis, str))
    return math.prod(len(axis) or 1 for axis in lists)


def combination(matrix: Mapping[str, Sequence[str]], index: int) -> dict[str, str]:
    """Return the matrix's values for an index. The last axis changes fastest."""
    values = {}
    for name in reversed(list(matrix)):
        index, position = divmod(index, len(matrix[name]))
        values[name] = matrix[name][position]
    return dict(reversed(values.items()))


def substituted(text: str, values: Mapping[str, str]) -> str:
    """Put its value in the place of each `$name` and `${name}` that has one."""
    return _VARIABLE.sub(lambda found: values.get(found[1] or found[2], found[0]), text)


def params_of(matrix: Mapping[str, Sequence[str]], index: int) -> Params:
    return {name: _number_or_text(value) for name, value in combination(matrix, index).items()}


def spellings_of(matrix: Mapping[str, Sequence[str]], index: int) -> dict[str, str]:
    """Return an index's values that are numbers, and were typed otherwise than Python prints them."""
    values = combination(matrix, index)
    return {name: value for name, value in values.items() if str(_number_or_text(value)) != value}


def _number_or_text(value: str) -> int | float | str:
    """Convert a value to a number if that loses nothing. `007`, `1.10` and the commit `4021e57` stay text."""
    if not (parts := _JSON_NUMBER.fullmatch(value)) or _LIKE_A_HASH.fullmatch(value) or value == "-0":
        return value
    if parts["exponent"] or (parts["fraction"] and not re.fullmatch(r"\.[0-9]+0", parts["fraction"])):
        return float(value) if Decimal(str(float(value))) == Decimal(value) else value
    return value if parts["fraction"] else int(value)
