"""Times and sizes as Slurm reads and prints them. Each parser raises `ValueError` with the fix."""

import math
import re
import time
from contextlib import suppress
from datetime import datetime, timedelta

# The engine's longest time limit, ten years, stands for none.
UNLIMITED = 3650 * 86400
_NUMBER = "[0-9]{1,9}"
# The seconds in each part of a time, by whether it has days and by how many parts follow.
_TIME_PARTS = {
    False: ([60], [60, 1], [3600, 60, 1]),
    True: ([3600], [3600, 60], [3600, 60, 1]),
}
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_NAMED_HOURS = {
    "midnight": "0:00",
    "elevenses": "11:00",
    "noon": "12:00",
    "fika": "15:00",
    "teatime": "16:00",
}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y")


def minutes(text: str) -> int:
    """Parse a time limit into minutes, rounded up as by Slurm. 0 is no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if not (found := re.fullmatch(f"(?:({_NUMBER})-)?({_NUMBER}(?::{_NUMBER}){{0,2}})", text)):
        raise ValueError(f"found {text[:60]!r}. Write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")
    parts = found[2].split(":")
    units = _TIME_PARTS[bool(found[1])][len(parts) - 1]
    seconds = int(found[1] or 0) * 86400 + sum(
        int(part) * unit for part, unit in zip(parts, units, strict=True)
    )
    return math.ceil(seconds / 60)


def moment(text: str, now: datetime, *, is_to_come: bool) -> datetime:
    """Parse a local time. One that lacks its day or year is the next such if `is_to_come`, else this one."""
    with suppress(ValueError, OverflowError, KeyError):
        return _moment(text.lower().replace(" ", ""), now.replace(tzinfo=None), is_to_come).astimezone()
    raise ValueError(f"found {text[:60]!r}. Write it like now+2hours, 16:00, tomorrow or 2027-01-31T09:00.")


def _moment(text: str, now: datetime, is_to_come: bool) -> datetime:
    if relative := re.fullmatch(rf"now(?:([-+]{_NUMBER})([a-z]*?)s?)?", text):
        return datetime.fromtimestamp(
            now.timestamp() + int(relative[1] or 0) * _UNITS[relative[2] or "second"]
        )
    for name, hour in _NAMED_HOURS.items():
        text = text.replace(name, hour)
    parts = re.fullmatch(r"(today|tomorrow|[0-9]{4}-[0-9-]{3,5}|[0-9/.]+(?=[-t]|$))?[-t]?(.*)", text)
    assert parts
    clock = _first(parts[2].upper(), _CLOCKS).time() if parts[2] or not parts[1] else datetime.min.time()
    if parts[1] in (None, "today", "tomorrow"):
        found = datetime.combine(now, clock) + timedelta(days=parts[1] == "tomorrow")
        return found + timedelta(days=is_to_come and not parts[1] and found < now)
    if month_and_day := re.fullmatch(r"([0-9]{1,2})[/.]?([0-9]{2}|(?<=[/.])[0-9])", parts[1]):
        day = now.date().replace(month=int(month_and_day[1]), day=int(month_and_day[2]))
        return datetime.combine(day.replace(year=day.year + (is_to_come and day < now.date())), clock)
    return datetime.combine(_first(parts[1], _DATES), clock)


def _first(text: str, formats: tuple[str, ...]) -> datetime:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)
    raise ValueError(text)


def stamp(at: float | None, unknown: str = "Unknown") -> str:
    return unknown if at is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(at))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(max(int(seconds), 0), 86400)
    return (f"{days}-" if days else "") + time.strftime("%H:%M:%S", time.gmtime(rest))


def short_duration(seconds: float | None) -> str:
    return re.sub("^00:0?|^0", "", duration(seconds))


def size(mebibytes: int) -> str:
    """Print a size in the largest unit that holds it whole."""
    unit = next(power for power in (2, 1, 0) if not power or (mebibytes and not mebibytes % 1024**power))
    return f"{mebibytes // 1024**unit}{'MGT'[unit]}"
