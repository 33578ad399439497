import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.model import moment
from mulligan.engine.reports.result_filter import matching_rows
from mulligan.engine.reports.result_table import result_table

JOBS = {
    "a": ({"rate": 0.001, "net": "Res Net"}, {"loss": 9}),
    "b": ({"rate": 0.1, "net": "vit"}, {"loss": 10}),
    "c": ({"rate": 0.1, "net": "x = y"}, {"loss": "NaN"}),
    "d": ({"rate": 1, "net": "vit"}, None),
    "e": ({"rate": 2, "net": "vit"}, {"loss": "Infinity"}),
}
TABLE = result_table(
    [
        JobRecord(
            id=id, name="n", queue="q", job_set_id="s", submitted_at=moment(0), params=params, result=result
        )
        for id, (params, result) in JOBS.items()
    ]
)


@pytest.mark.parametrize(
    ("typed", "ids"),
    [
        ("state=queued", "abcde"),
        ("rate=1e-3", "a"),
        ("rate == .1", "bc"),
        ("loss<10", "a"),
        ("loss >= 9", "abe"),
        ("loss=<9", "a"),
        ("rate<>0.1", "ade"),
        ("rate=0.1 net!=vit", "c"),
        ('net="x = y"', "c"),
        ("'res net'", "a"),
        ("loss=NaN", "c"),
        ("loss=", "d"),
    ],
)
def test_numbers_compare_as_numbers_and_other_words_are_sought_anywhere(typed, ids):
    assert "".join(each.record.id for each in matching_rows(TABLE, typed).rows) == ids


@pytest.mark.parametrize(
    ("typed", "cause"), [("los<1", "no column 'los'"), ("loss<low", "compares numbers"), ("'open", "quote")]
)
def test_a_filter_that_makes_no_sense_is_refused(typed, cause):
    with pytest.raises(InputError, match=cause):
        matching_rows(TABLE, typed)
