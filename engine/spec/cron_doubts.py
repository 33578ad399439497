"""Valid schedules that will not run when their authors are likely to expect."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from mulligan.engine.spec.cron import Calendar, parse_schedule

# A date comes round to every weekday within this many years.
_YEARS_AHEAD = 12
_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)
_STEP = re.compile(r"(\*|[0-9]+)(?:-([0-9]+))?/([0-9]+)")


class _CronField(NamedTuple):
    unit: str
    within: str
    first: int
    last: int
    # The unit's symbol in `@every`, if it has one.
    symbol: str = ""


_FIELDS = (
    _CronField("minute", "hour", 0, 59, "m"),
    _CronField("hour", "day", 0, 23, "h"),
    _CronField("day", "month", 1, 31, "d"),
    _CronField("month", "year", 1, 12),
    _CronField("day", "week", 0, 6, "d"),
)


class _ClockChange(NamedTuple):
    """The times on the wall that are skipped or repeated."""

    start: datetime
    end: datetime
    skips: bool


def doubts_about_steps(schedule: str) -> Iterator[str]:
    if len(words := schedule.split()[-len(_FIELDS) :]) < len(_FIELDS) or "@" in schedule:
        return
    for word, field in zip(words, _FIELDS, strict=True):
        for term in word.split(","):
            if doubt := _uneven_step(term, field):
                yield doubt
    if words[0] == "*" and "/" in words[1]:
        yield f"'* {words[1]}' runs in every minute of those hours. For once in each, write '0 {words[1]}'."


def _uneven_step(term: str, field: _CronField) -> str | None:
    if not (parts := _STEP.fullmatch(term)):
        return None
    first, step = field.first if parts[1] == "*" else int(parts[1]), int(parts[3])
    last = int(parts[2] or field.last)
    is_a_chosen_range = parts[2] and (first > field.first or last < field.last) and step <= last - first
    if is_a_chosen_range or (field.last + 1 - field.first) % step == 0:
        return None
    matched = list(map(str, range(first, last + 1, step)))
    listed = ", ".join(matched if len(matched) <= 5 else [*matched[:3], "...", matched[-1]])
    fix = (
        f"For an even interval, write '@every {step}{field.symbol}'." if field.symbol else "List the months."
    )
    return (
        f"{term!r} does not mean every {step} {field.unit}s. "
        f"The count starts again each {field.within}, so it matches {field.unit} {listed} of each. {fix}"
    )


def doubts_about_clocks(schedule: str, zone: tzinfo, now: datetime) -> Iterator[str]:
    """Warn of the next run that the clocks skip, and the next they repeat. Temporal allows for neither."""
    name, calendars, _ = parse_schedule(schedule)
    # A calendar that runs in every hour keeps its pace through a change.
    if not (calendars := [each for each in calendars if len(each.hours) < 24]):
        return
    told, on_the_wall = set(), now.astimezone(zone).replace(tzinfo=None)
    for start, end, skips in _clock_changes(zone, now.year):
        minutes = (start + number * _MINUTE for number in range((end - start) // _MINUTE))
        run = next((each for each in minutes if any(_matches(one, each) for one in calendars)), None)
        if run and end > on_the_wall and skips not in told:
            told.add(skips)
            verb, effect = ("skip", "will not run then") if skips else ("repeat", "may run twice")
            yield (
                f"on {run:%Y-%m-%d} the clocks in {name} {verb} {run:%H:%M} for daylight saving, "
                f"so the job {effect}. Choose a time outside {start:%H:%M} to {end - _MINUTE:%H:%M}, "
                "or leave out CRON_TZ and write it in UTC."
            )


def _matches(calendar: Calendar, moment: datetime) -> bool:
    values = moment.minute, moment.hour, moment.day, moment.month, moment.isoweekday() % 7
    return all(value in allowed for value, allowed in zip(values, calendar, strict=True))


@lru_cache
def _clock_changes(zone: tzinfo, year: int) -> list[_ClockChange]:
    def offset(moment: datetime) -> timedelta:
        return moment.astimezone(zone).utcoffset() or timedelta()

    changes = []
    for days in range(_YEARS_AHEAD * 366):
        moment = datetime(year, 1, 1, tzinfo=UTC) + days * _DAY
        if (before := offset(moment)) != (after := offset(moment + _DAY)):
            while offset(moment) == before:
                moment += _MINUTE
            start, end = sorted(moment.replace(tzinfo=None) + each for each in (before, after))
            changes.append(_ClockChange(start, end, skips=after > before))
    return changes
