"""The small JSON value that a job may leave for its caller."""

import json
import math

from pydantic import JsonValue
from pydantic_core import from_json

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.retry.failure import Failure

MOST_RESULT_BYTES = 64 << 10
INVALID_RESULT = "invalid-result"
# JSON has no such numbers, so a result holds these strings in their place.
NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_MOST_DEPTH = 50


def with_result(outcome: Outcome, content: bytes) -> Outcome:
    """Add the result to an outcome. An unreadable one fails the attempt, lest it be taken for none."""
    try:
        return outcome.but(result=_parsed(content))
    except ValueError as error:
        return with_unreadable_result(outcome, str(error))


def with_unreadable_result(outcome: Outcome, cause: str) -> Outcome:
    return outcome.but(
        failure=Failure(category=INVALID_RESULT, exit_code=0),
        message=f"Its MULLIGAN_RESULT_FILE must hold one JSON value of up to 64 KiB: {cause}.",
    )


def _parsed(content: bytes) -> JsonValue:
    if len(content) > MOST_RESULT_BYTES:
        raise ValueError("it is larger")
    text = content.decode("utf-8-sig")
    value: JsonValue = from_json(text, allow_inf_nan=True) if text.strip() else None
    if _depth(value) > _MOST_DEPTH:
        raise ValueError(f"it nests over {_MOST_DEPTH} deep")
    return _storable(value)


def _storable(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _depth(value: JsonValue) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0
