"""Lengths of time, in seconds."""

import re
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

LONGEST = 3650 * 86400.0

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"(?:\d{1,12}(?:\.\d{1,20})?|\.\d{1,20})"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[dhms]) ?", re.ASCII)


def parse_duration(value: object) -> float:
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        text += "s"
    if not text or _PART.sub("", text):
        raise ValueError(f"{value!r} is not a duration. Write it like 90s, 1h30m or 2d.")
    seconds = round(sum(float(number) * _MILLISECONDS[unit] for number, unit in _PART.findall(text))) / 1000
    if seconds > LONGEST:
        raise ValueError(f"{value!r} is over ten years. Check its unit.")
    return seconds


def format_duration(seconds: float) -> str:
    left = round(seconds * 1000)
    text = ""
    for unit in "dhm":
        count, left = divmod(left, _MILLISECONDS[unit])
        text += f"{count}{unit}" if count else ""
    return text + f"{left / 1000:g}s" if left or not text else text


def _positive(seconds: float) -> float:
    if not seconds:
        raise ValueError("it must be longer than zero. Write it like 90s, 1h30m or 2d.")
    return seconds


Duration = Annotated[
    float,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema(
        {"type": ["string", "number"], "pattern": r"^ *[0-9.][0-9.dhms ]*$", "examples": ["90s", "1h30m"]}
    ),
]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
