import pytest

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.attempt.result import with_result
from mulligan.engine.reports.result_table import ResultRow, ResultTable


@pytest.mark.parametrize(
    ("content", "result"),
    [(b"", None), (b'\xef\xbb\xbf{"\xc3\xa9": [1.5, null]}\r\n', {"é": [1.5, None]}), (b"0", 0)],
)
def test_a_result_is_any_json(content, result):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.result) == (True, result)


@pytest.mark.parametrize(
    "content",
    [b"done", b"nan", b"\xff", b"1 2", b'"\\ud800"', b"[" * 60 + b"]" * 60, b" " * 65536 + b"1"],
    ids=lambda each: each[:8],
)
def test_a_result_that_could_not_be_stored_fails_the_attempt(content):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.failure.category, outcome.result) == (False, "invalid-result", None)


def test_numbers_that_json_lacks_are_kept_as_strings():
    content = b'{"loss": NaN, "range": [-Infinity, Infinity, 1e999, -1e999], "step": 7}'
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert outcome.succeeded
    assert outcome.result == {
        "loss": "NaN",
        "range": ["-Infinity", "Infinity", "Infinity", "-Infinity"],
        "step": 7,
    }


@pytest.mark.parametrize(("field", "best"), [("loss", [1, 2, "text"]), ("-loss", [2, 1, "text"])])
def test_a_run_that_diverged_sorts_after_the_others_in_either_direction(field, best):
    losses = ["NaN", "-Infinity", 2, None, "text", "Infinity", 1]
    table = ResultTable(["loss"], [ResultRow(None, {"loss": each}) for each in losses]).sorted_by(field)
    assert [row.values["loss"] for row in table.rows] == [*best, "NaN", "-Infinity", "Infinity", None]
