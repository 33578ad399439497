"""When a scheduled job runs."""

from datetime import datetime
from typing import Annotated, NamedTuple

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from mulligan.engine.spec.durations import parse_duration

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_EVERY_DAY, _EVERY_WEEKDAY = range(1, 32), range(7)
_FORM = "Write five fields, as in '30 2 * * MON-FRI', or @daily, or '@every 90m'."


class Calendar(NamedTuple):
    """The moments that match in every field."""

    minutes: list[int]
    hours: list[int]
    days: list[int]
    months: list[int]
    weekdays: list[int]


class Timetable(NamedTuple):
    zone: str
    calendars: list[Calendar]
    interval: float | None = None


def parse_schedule(text: str) -> Timetable:
    words, zone = text.split(), "UTC"
    if words and words[0].startswith("CRON_TZ="):
        zone = words.pop(0).partition("=")[2]
    if words and words[0].lower() == "@every":
        if (interval := parse_duration(" ".join(words[1:]))) < 1:
            raise ValueError("a job cannot be started more than once a second. Lengthen the interval.")
        return Timetable(zone, [], interval)
    expression = _WORDS.get(" ".join(words).lower(), " ".join(words))
    if len(expression.split()) != 5:
        raise ValueError(f"{text!r} is not a schedule. {_FORM}")
    return Timetable(zone, _calendars(expression))


def _calendars(expression: str) -> list[Calendar]:
    try:
        cron = CronSim(expression, datetime.min)
    except CronSimError as error:
        raise ValueError(f"{expression!r} has a {str(error).lower()}. {_FORM}") from None
    weekdays = [day for day in cron.weekdays if isinstance(day, int)]
    if len(weekdays) < len(cron.weekdays) or min(cron.days) < 0:
        raise ValueError("Temporal's schedules have no L or #. Name the days.")
    both = Calendar(
        *map(sorted, (cron.minutes, cron.hours, cron.days, cron.months, {day % 7 for day in weekdays}))
    )
    if cron.day_and:
        return [both]
    # Given a day and a weekday, cron runs on either. One calendar of Temporal's would need both.
    return [both._replace(weekdays=list(_EVERY_WEEKDAY)), both._replace(days=list(_EVERY_DAY))]


def _checked(text: str) -> str:
    parse_schedule(text)
    return text


CronExpression = Annotated[str, Field(max_length=500), AfterValidator(_checked)]
