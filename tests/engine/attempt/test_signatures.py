"""A signature covers all that decides what runs."""

import hmac
import json
import re
from functools import partial
from pathlib import Path

import pytest

from mulligan.client import InputError
from mulligan.client.internal.pool.key_files import KeyFile, read_key_file, read_shared_key, write_key_file
from mulligan.engine.attempt.keys import PersonKey, nodes_key_of, to_base64
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.signature import is_authentic, sign
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.job.envelope import Envelope, open_input
from mulligan.engine.model import moment
from support.specs import load

KEY = b"0123456789abcdef"
ALICE = PersonKey("alice", bytes(range(32)), nodes_key_of(KEY))
[(SPEC, _)] = load(
    "jobs: [{command: [é, 1.10], env: {B: 1, A: 2}, timeLimit: 90m, resources: {memory: 1.5G, gpu: 1}, backoff: {jitter: 0.25}}]"
).jobs


def request_for(signed_id="j", job="j", spec=SPEC, key=KEY, **changes):
    """As a node reads it, after Temporal has stored it."""
    attempt_request = AttemptRequest(
        id=AttemptId(job=job, submitted_at=moment(0), number=1), pool="p", spec=spec, node="a", agent="", resources={},
        first_address="10.0.0.1", start_window=1, config_version=0, node_lost_after=9,
        signature=sign(key, signed_id, Envelope(pool="p", spec=spec)),
    )  # fmt: skip
    return AttemptRequest.model_validate_json(attempt_request.model_dump_json()).but(**changes)


def runs(attempt_request, key=KEY):
    return is_authentic(attempt_request, key, frozenset())


def test_a_signature_of_this_release_holds_in_every_later_one():
    assert request_for().signature == "96bcd786ea0f0916ee3852de1ea22648580867193ea78f9b8e366ddfdcda1306:j"


def test_a_persons_signature_of_this_release_holds_in_every_later_one():
    signature = request_for(spec=load("jobs: [{command: x}]").jobs[0][0], key=ALICE).signature
    assert signature.endswith(
        ".q87DBg4hwh-Rae6ebmHYmEs-9NXJx3rqZ-hMevf0fhkWvwqrJk9MfoFsDrlTcFYcDfAUieg16Ds-W5bT8c77Bw"
    )
    assert str(signer_of(signature)) == "alice:A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg"


@pytest.mark.parametrize("key", [KEY, ALICE])
def test_what_mulligan_itself_changes_keeps_the_signature(key):
    assert runs(request_for(key=key).but(spec=SPEC.but(priority=3, job_set_id="s")))
    assert runs(request_for("j", "j.2", SPEC.but(array=3), key, index=2))
    assert runs(request_for("j-*", "j-2026-01-01T02:30:00Z.0", SPEC.but(array=3), key, index=0))


def changed_requests(key):
    signed = partial(request_for, key=key)
    return [
        signed(signature=None),
        signed(signature="é"),
        signed(job="another"),
        signed("j-*", "k-2026"),
        signed(pool="another"),
        signed(caller="a-run"),
        signed(first_address="$(touch x)"),
        signed("j", "j.0", index=0),
        signed("j", "j.3", SPEC.but(array=3), index=3),
        signed("j", "j.1", SPEC.but(array=3), index=2),
        *(
            signed().but(spec=SPEC.but(**change))
            for change in (
                {"command": "x"},
                {"init": ("x",)},
                {"env": {}},
                {"sealed": "x"},
                {"umask": "000"},
                {"working_dir": "/"},
                {"secrets": {"A": "db"}},
                {"keep_running_offline": True},
            )
        ),
    ]


@pytest.mark.parametrize("attempt_request", changed_requests(KEY) + changed_requests(ALICE))
def test_any_other_change_breaks_it(attempt_request):
    assert not runs(attempt_request)


def part(value):
    return to_base64(json.dumps(value, separators=(",", ":")).encode())


@pytest.mark.parametrize(
    "header",
    [
        {"alg": "none"},
        {"alg": "EdDSA", "kid": f"root:{ALICE.person.public_key}"},
        {"kid": "alice:" + "_" * 43},
        [],
        1,
    ],
)
def test_a_persons_signature_holds_under_no_other_header(header):
    signed = request_for(key=ALICE)
    assert not runs(signed.but(signature=f"{part(header)}.{signed.signature.partition('.')[2]}"))


def from_another_language(spec, signature):
    envelope = open_input([{"spec": spec, "signature": signature}], "JobWorkflow")
    return request_for(job="hello-1", spec=envelope.spec, pool="default", signature=envelope.signature)


def test_the_manuals_example_is_a_signature_of_its_spec_alone():
    page = (Path(__file__).parents[3] / "docs" / "workflows.md").read_text()
    payload, proof = re.search(r"the payload `(.*?)` give the signature `(.*?)`", page).groups()
    signature = f"{part({'alg': 'HS256'})}.{to_base64(payload.encode())}.{proof}"
    signed = from_another_language({"command": "true"}, signature)
    assert runs(signed) and runs(signed.but(spec=signed.spec.but(keep_running_offline=True)))
    assert not runs(signed, KEY[::-1]) and not runs(signed.but(caller="a-run"))
    for change in ({"command": "false"}, {"store": "/elsewhere"}, {"env": {"LD_PRELOAD": "x"}}):
        assert not runs(from_another_language({"command": "true"} | change, signature))


@pytest.mark.parametrize("spec", [None, [], {"comand": "true"}, "true"])
def test_a_signed_spec_that_is_no_spec_allows_nothing(spec):
    signed = f"{part({'alg': 'HS256'})}.{part({'pool': 'default', 'id': 'hello-1', 'spec': spec})}"
    signature = f"{signed}.{to_base64(hmac.digest(KEY, signed.encode(), 'sha256'))}"
    assert not runs(from_another_language({"command": "true"}, signature))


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


def test_a_persons_key_survives_an_editor_and_is_never_taken_for_the_shared_one(tmp_path):
    write_key_file(file := tmp_path / "key", KeyFile.of(ALICE))
    text = file.read_text()
    file.write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert read_key_file(file).key == ALICE
    with pytest.raises(InputError, match="key of alice"):
        read_shared_key(file)
    for damaged in (
        text[:-20].encode(),
        text[40:].encode(),
        text[:17].encode(),
        text.encode("utf-16"),
        b'{"kind": "MulliganKey"}',
    ):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_key_file(file)
