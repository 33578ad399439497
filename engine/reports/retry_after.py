"""Reads HTTP's `Retry-After` header."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

# So that one absurd answer cannot silence a webhook for good.
LONGEST_WAIT = 3_600.0


def seconds_to_wait(retry_after: str, date: str, now: float) -> float | None:
    """Return the wait that an answer asks for, or None if it is broken or past.

    A date counts from the answer's own `Date`, since the receiver's clock may differ from ours.
    """
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        seconds = float(retry_after)
    elif (until := _time_in(retry_after)) is not None:
        seconds = until - (_time_in(date) or now)
    else:
        return None
    return min(seconds, LONGEST_WAIT) if seconds > 0 else None


def _time_in(header: str) -> float | None:
    try:
        read = parsedate_to_datetime(header)
        return read.replace(tzinfo=read.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
