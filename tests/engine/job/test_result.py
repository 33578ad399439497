import pytest

from mulligan.engine.job.node_messages import Outcome
from mulligan.engine.job.result import with_result


@pytest.mark.parametrize(
    ("content", "result"),
    [(b"", None), (b'\xef\xbb\xbf{"\xc3\xa9": [1.5, null]}\r\n', {"é": [1.5, None]}), (b"0", 0)],
)
def test_a_result_is_any_json(content, result):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.result) == (True, result)


@pytest.mark.parametrize(
    "content",
    [b"done", b"NaN", b"1e999", b"\xff", b"1 2", b'"\\ud800"', b"[" * 60 + b"]" * 60, b" " * 65536 + b"1"],
    ids=lambda each: each[:8],
)
def test_a_result_that_could_not_be_stored_fails_the_attempt(content):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.failure.category, outcome.result) == (False, "invalid-result", None)
