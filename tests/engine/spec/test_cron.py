from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from mulligan.engine.spec.cron import parse_schedule
from mulligan.engine.spec.cron_doubts import doubts_about_clocks, doubts_about_steps


def test_a_schedule_with_a_day_and_a_weekday_runs_on_either_as_in_cron():
    zone, [by_day, by_weekday], _ = parse_schedule("CRON_TZ=Asia/Tokyo */20 3 1 jan-feb sun,7")
    assert (zone, by_day[:4]) == ("Asia/Tokyo", ([0, 20, 40], [3], [1], [1, 2]))
    assert (len(by_day.weekdays), len(by_weekday.days), by_weekday.weekdays) == (7, 31, [0])


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ("*/90 * * * *", "minute 0 of each. For an even interval, write '@every 90m'"),
        ("CRON_TZ=UTC */45 * * * *", "minute 0, 45 of each"),
        ("10-50/90 * * * *", "minute 10 of each"),
        ("0 0-23/5 * * *", "'@every 5h'"),
        ("0 0 */2 * *", "day 1, 3, 5, ..., 31 of each"),
        ("0 0 1 */5 *", "List the months"),
        ("* */2 * * *", "write '0 */2'"),
    ],
)
def test_a_step_that_is_no_interval_is_explained(schedule, said):
    [doubt] = doubts_about_steps(schedule)
    assert said in doubt


@pytest.mark.parametrize(
    "schedule", ["*/15 */6 * */3 *", "*/60 * * * *", "5/20 9-17/5 * * MON", "@every 1d 1h 1m 1s", "@daily"]
)
def test_a_step_that_means_what_it_says_draws_no_warning(schedule):
    assert not list(doubts_about_steps(schedule))


@pytest.mark.parametrize(
    ("zone", "fields", "changes"),
    [
        ("Europe/Paris", "30 2 * * *", [("2026-10-25", "repeat 02:30"), ("2027-03-28", "skip 02:30")]),
        ("America/New_York", "30 1 * * SUN", [("2026-11-01", "repeat 01:30")]),
        ("America/Santiago", "@daily", [("2026-09-06", "skip 00:00")]),
        ("Australia/Lord_Howe", "15,45 2 * * *", [("2026-10-04", "skip 02:15")]),
        ("Europe/Paris", "30 2 25 3 *", [("2029-03-25", "skip 02:30")]),
        ("Europe/Paris", "30 2 * * MON-FRI", []),
        ("Europe/Paris", "0 3 * * *", []),
        ("Europe/Paris", "*/10 * * * *", []),
        ("Asia/Tokyo", "30 2 * * *", []),
    ],
)
def test_a_time_that_the_clocks_skip_or_repeat_is_named_with_its_date(zone, fields, changes):
    doubts = doubts_about_clocks(f"CRON_TZ={zone} {fields}", ZoneInfo(zone), datetime(2026, 6, 1, tzinfo=UTC))
    assert [each.partition(" for daylight")[0] for each in doubts] == [
        f"on {day} the clocks in {zone} {what}" for day, what in changes
    ]
