"""A signature covers all that decides what runs."""

import pytest

from mulligan.client import InputError
from mulligan.client.internal.pool.key_files import read_shared_key
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.signature import is_authentic, sign
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.model import moment
from support.specs import load

KEY = b"0123456789abcdef"
[(SPEC, _)] = load(
    "jobs: [{command: [é, 1.10], env: {B: 1, A: 2}, timeLimit: 90m, resources: {memory: 1.5G, gpu: 1}, backoff: {jitter: 0.25}}]"
).jobs


def request_for(signed_id="j", job="j", spec=SPEC, **changes):
    """As a node reads it, after Temporal has stored it."""
    attempt_request = AttemptRequest(
        id=AttemptId(job=job, submitted_at=moment(0), number=1), pool="p", spec=spec, node="a", agent="", resources={},
        first_address="10.0.0.1", start_window=1, config_version=0, node_lost_after=9,
        signature=sign(KEY, signed_id, Envelope(pool="p", spec=spec)),
    )  # fmt: skip
    return AttemptRequest.model_validate_json(attempt_request.model_dump_json()).but(**changes)


def runs(attempt_request, key=KEY):
    return is_authentic(attempt_request, key, frozenset())


def test_a_signature_of_this_release_holds_in_every_later_one():
    assert request_for().signature == "96bcd786ea0f0916ee3852de1ea22648580867193ea78f9b8e366ddfdcda1306:j"


def test_what_mulligan_itself_changes_keeps_the_signature():
    assert runs(request_for().but(spec=SPEC.but(priority=3, job_set_id="s")))
    assert runs(request_for("j", "j.2", SPEC.but(array=3), index=2))
    assert runs(request_for("j-*", "j-2026-01-01T02:30:00Z.0", SPEC.but(array=3), index=0))


@pytest.mark.parametrize(
    "attempt_request",
    [
        request_for(signature=None),
        request_for(signature="é"),
        request_for(job="another"),
        request_for("j-*", "k-2026"),
        request_for(pool="another"),
        request_for(caller="a-run"),
        request_for(first_address="$(touch x)"),
        request_for("j", "j.0", index=0),
        request_for("j", "j.3", SPEC.but(array=3), index=3),
        request_for("j", "j.1", SPEC.but(array=3), index=2),
        *(
            request_for().but(spec=SPEC.but(**change))
            for change in (
                {"command": "x"},
                {"init": ("x",)},
                {"env": {}},
                {"working_dir": "/"},
                {"secrets": {"A": "db"}},
                {"keep_running_offline": True},
            )
        ),
    ],
)
def test_any_other_change_breaks_it(attempt_request):
    assert not runs(attempt_request)


def test_another_key_does_not_match():
    assert not runs(request_for(), KEY[::-1])


def test_a_key_must_be_private_and_long_and_may_end_its_line_in_any_way(tmp_path):
    (file := tmp_path / "key").write_bytes(KEY + b"\r\n")
    file.chmod(0o640)
    with pytest.raises(InputError, match="chmod 600"):
        read_shared_key(file)
    file.chmod(0o600)
    assert read_shared_key(file) == KEY
    file.write_text("short")
    with pytest.raises(InputError, match="under 16 bytes"):
        read_shared_key(file)
