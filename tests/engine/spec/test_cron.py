from mulligan.engine.spec.cron import parse_schedule


def test_a_schedule_with_a_day_and_a_weekday_runs_on_either_as_in_cron():
    zone, [by_day, by_weekday], _ = parse_schedule("CRON_TZ=Asia/Tokyo */20 3 1 jan-feb sun,7")
    assert (zone, by_day[:4]) == ("Asia/Tokyo", ([0, 20, 40], [3], [1], [1, 2]))
    assert (len(by_day.weekdays), len(by_weekday.days), by_weekday.weekdays) == (7, 31, [0])
