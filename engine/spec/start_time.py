"""`notBefore`: a time with its zone, or a delay from the job's submission."""

from datetime import datetime
from typing import Annotated

from pydantic import PlainValidator

from mulligan.engine.model import timestamp
from mulligan.engine.spec.durations import format_duration, parse_duration

_LAST_YEAR = 2200


def _parse(value: object) -> str:
    if "-" not in (text := str(value).strip()) and ":" not in text:
        return format_duration(parse_duration(text))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    # Without a zone, the submitter's machine and the workers' could read it differently.
    if not (time and time.tzinfo and 1970 < time.year < _LAST_YEAR):
        raise ValueError(
            f"found {text[:60]!r}. Write a delay such as 2h, or a time with its zone: 2027-01-31T09:00+01:00."
        )
    return timestamp(time)


StartTime = Annotated[str, PlainValidator(_parse, json_schema_input_type=str | float)]


def earliest_start(not_before: str, submitted_at: datetime) -> float:
    if ":" in not_before:
        return datetime.fromisoformat(not_before).timestamp()
    return submitted_at.timestamp() + parse_duration(not_before)
