from datetime import datetime

import pytest

from mulligan.adapters.slurm.times import moment

NOW = datetime(2027, 3, 10, 14, 30)


@pytest.mark.parametrize(
    ("written", "to_come", "past"),
    [
        ("now+2hours", "2027-03-10T16:30", None),
        ("now-90", "2027-03-10T14:28:30", None),
        ("16:00", "2027-03-10T16:00", None),
        ("9:15 am", "2027-03-11T09:15", "2027-03-10T09:15"),
        ("midnight", "2027-03-11", "2027-03-10"),
        ("tomorrow", "2027-03-11", None),
        ("2027-04-01T08:00:05", "2027-04-01T08:00:05", None),
        ("2027-04-01", "2027-04-01", None),
        ("04/01/28-08:00", "2028-04-01T08:00", None),
        ("0102", "2028-01-02", "2027-01-02"),
    ],
)
def test_every_form_of_a_time(written, to_come, past):
    read = [moment(written, NOW, is_to_come=each).replace(tzinfo=None) for each in (True, False)]
    assert read == [datetime.fromisoformat(each) for each in (to_come, past or to_come)]


@pytest.mark.parametrize(
    "written", ["", "soon", "25:00", "2027-13-01", "now+1fortnight", "now+999999999weeks"]
)
def test_what_is_no_time_is_refused(written):
    with pytest.raises(ValueError, match="Write it like"):
        moment(written, NOW, is_to_come=True)
