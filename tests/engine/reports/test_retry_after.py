import pytest

from mulligan.engine.reports.retry_after import seconds_to_wait

NOW, DATE = 1_445_412_480, "Wed, 21 Oct 2015 07:28:00 GMT"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("60", 60),
        (" 1.5 ", 1.5),
        ("Wed, 21 Oct 2015 07:30:00 GMT", 120),
        ("Wednesday, 21-Oct-15 07:30:00 GMT", 120),
        ("Wed Oct 21 07:30:00 2015", 120),
        ("9" * 5_000, 3_600),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 3_600),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_wait_is_seconds_or_a_date_and_at_most_an_hour(header, seconds):
    assert seconds_to_wait(header, "", NOW) == seconds_to_wait(header, "broken", NOW) == seconds


@pytest.mark.parametrize(
    "header", ["", "0", "-5", "nan", "inf", "soon", "²", DATE, "Wed, 99 Oct 99999999999 07:30:00 GMT"]
)
def test_a_broken_or_past_wait_is_none(header):
    assert seconds_to_wait(header, "", NOW) is None


def test_a_date_counts_by_the_receivers_clock():
    assert seconds_to_wait("Wed, 21 Oct 2015 07:28:30 GMT", DATE, NOW + 900) == 30
