"""The small JSON value that a job may leave for its caller."""

import json
import math

from pydantic import JsonValue
from pydantic_core import from_json

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.retry.failure import Ending, Failure, internal_failure
from mulligan.engine.spec.job import JobSpec

MOST_RESULT_BYTES = 64 << 10
INVALID_RESULT = "invalid-result"
# JSON has no such numbers, so a result holds these strings in their place.
NOT_FINITE = ("NaN", "Infinity", "-Infinity")
# What a command that fails leaves as its result, to say that its node does not show its input.
MISSING_INPUT_RESULT = {"mulligan": Ending.MISSING_INPUT.value}
_CALL_VARIABLE = "MULLIGAN_CALL"
_MOST_DEPTH = 50


def with_result(outcome: Outcome, content: bytes) -> Outcome:
    """Add the result to an outcome. An unreadable one fails the attempt, lest it be taken for none."""
    try:
        return outcome.but(result=_parsed(content))
    except ValueError as error:
        return with_unreadable_result(outcome, str(error))


def with_result_of_failure(outcome: Outcome, spec: JobSpec, content: bytes) -> Outcome:
    """Read what a failed command left as its result: a call's exception, or that its input was not there."""
    if outcome.ending is not Ending.EXITED or not outcome.failure:
        return outcome
    try:
        result = _parsed(content)
    except ValueError:
        return outcome
    if result == MISSING_INPUT_RESULT:
        return outcome.but(ending=Ending.MISSING_INPUT, failure=internal_failure(Ending.MISSING_INPUT))
    return outcome.but(result=result) if is_call(spec) else outcome


def is_call(spec: JobSpec) -> bool:
    """Whether the job runs a Python call."""
    return _CALL_VARIABLE in spec.env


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
