"""Amounts of resources, as integers: millicores of cpu, bytes of memory and disk, a count of the rest."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

Amounts = dict[str, int]

CPU = "cpu"
MEMORY = "memory"
GPU = "gpu"
DISK = "disk"
MEBIBYTE = 1 << 20
LARGEST = 1 << 62

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_KUBERNETES: dict[str, int | Fraction] = {"": 1, "m": Fraction(1, 1000), **_BINARY, **_DECIMAL}
_BYTES = {"b": 1} | {
    unit[0].lower() + ending: size for unit, size in _BINARY.items() for ending in ("i", "b", "ib")
}
_QUANTITY = re.compile(
    r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)\s*([A-Za-z]*)", re.ASCII
)


def _split(value: object, examples: str) -> tuple[str, str]:
    match = _QUANTITY.fullmatch(" ".join(str(value).split()))
    if not match:
        raise ValueError(f"{value!r} is not a quantity. Write it like {examples}.")
    return match[1], match[2]


def _bounded(amount: Fraction, value: object) -> int:
    if amount > LARGEST:
        raise ValueError(f"{value!r} is too large. Check its unit.")
    return math.ceil(amount)


def parse_memory(value: object) -> int:
    number, unit = _split(value, "512Mi or 4Gi")
    size = None if unit == "m" else _KUBERNETES.get(unit) or _BYTES.get(unit.lower())
    if size is None:
        meant = f"{unit.upper()}i"
        cause = "means thousandths of a byte" if unit == "m" else "has no known unit"
        fix = f"Did you mean {number}{meant}?" if meant in _BINARY else "Write it like 512Mi or 4Gi."
        raise ValueError(f"{value!r} {cause}. {fix}")
    return _bounded(Fraction(number) * size, value)


def parse_amount(resource: str, value: object) -> int:
    if resource in (MEMORY, DISK):
        return parse_memory(value)
    examples = "2, 0.5 or 250m" if resource == CPU else "1 or 4"
    number, unit = _split(value, examples)
    if unit not in (("", "m") if resource == CPU else _KUBERNETES):
        raise ValueError(f"{value!r} has no known unit of {resource}. Write it like {examples}.")
    amount = Fraction(number) * _KUBERNETES[unit]
    if resource == CPU:
        return _bounded(amount * 1000, value)
    if amount.denominator != 1:
        raise ValueError(f"{value!r} is a fraction, and {resource} is counted. Use a whole number.")
    return _bounded(amount, value)


def is_size(resource: str, amount: int) -> bool:
    """Whether an amount is in bytes. A `disk` under 1Mi is a count, like a resource of any other name."""
    return resource == MEMORY or (resource == DISK and amount >= MEBIBYTE)


def disk_in(amounts: Mapping[str, int]) -> int:
    """Return the bytes of disk among the amounts, or 0."""
    return amounts[DISK] if is_size(DISK, amounts.get(DISK, 0)) else 0


def parse_stored(resource: str, text: str) -> int:
    """Parse a quantity as a Kubernetes API server gives it, where even memory may be in thousandths."""
    if not (match := _QUANTITY.fullmatch(text)):
        # The API server admits any number of digits.
        return LARGEST
    amount = Fraction(match[1]) * _KUBERNETES.get(match[2], 0) * (1000 if resource == CPU else 1)
    return min(math.ceil(amount), LARGEST)


def format_memory(amount: int) -> str:
    """Write an amount of memory exactly, so that it parses back to the same number."""
    for unit, size in (*reversed(_BINARY.items()), *reversed(_DECIMAL.items())):
        if amount and amount % size == 0:
            return f"{amount // size}{unit}"
    return str(amount)


def format_amount(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    # Signatures cover this text, so a `disk` stays a plain number.
    return format_memory(amount) if resource == MEMORY else str(amount)


def describe_memory(amount: int) -> str:
    """Write an amount of memory rounded, for people."""
    for unit, size in reversed(_BINARY.items()):
        if amount >= size:
            return f"{amount / size:.4g}{unit}"
    return str(amount)


def describe_amount(resource: str, amount: int) -> str:
    figure = describe_memory(amount) if is_size(resource, amount) else format_amount(resource, amount)
    return f"{figure} {resource}"


def describe_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(describe_amount(resource, amount) for resource, amount in amounts.items())


QUANTITY_SCHEMA = {"type": ["string", "number"], "examples": ["2", "500m", "4Gi"]}
Memory = Annotated[
    int,
    PlainValidator(parse_memory),
    PlainSerializer(format_memory, when_used="json"),
    WithJsonSchema(QUANTITY_SCHEMA | {"examples": ["512Mi", "4Gi"]}),
]
