import base64
import hashlib
import pickle
from datetime import UTC, datetime

import pytest

from mulligan.client import JobRecord, MulliganError
from mulligan.client.internal.calls.call_replies import ReplyReader
from mulligan.client.internal.calls.call_runner import signature_of
from mulligan.engine.attempt.signature import result_key

KEY = b"k" * 32


def reply(value, key=KEY, job="mine"):
    data = pickle.dumps(None) + pickle.dumps(value)
    digest = hashlib.sha256(data).hexdigest()
    signature = key and signature_of(result_key(key, "default", job), digest, len(data))
    return {
        "digest": digest,
        "size": len(data),
        "signature": signature,
        "pickle": base64.b64encode(data).decode(),
    }


def read(result, key=KEY, job="mine"):
    record = JobRecord(
        id=job,
        name="f",
        queue="q",
        job_set_id="s",
        submitted_at=datetime.now(UTC),
        state="Succeeded",
        result=result,
    )
    return ReplyReader("default", key, None).value_of("mine", record)


def test_a_signed_value_is_read_and_with_no_key_any_is():
    assert (read(reply(1)), read(reply(2, key=None), key=None)) == (1, 2)


@pytest.mark.parametrize(
    ("result", "job", "said"),
    [
        (reply(1, key=None), "mine", "not signed"),
        (reply(1, key=b"o" * 32), "mine", "not signed"),
        (reply(1, job="other"), "other", "not signed"),
        (reply(1) | {"pickle": reply(2)["pickle"]}, "mine", "does not match its digest"),
        ([1], "mine", "without giving back a value"),
    ],
)
def test_a_value_that_the_job_did_not_sign_is_never_unpickled(result, job, said, monkeypatch):
    monkeypatch.delattr(pickle, "load")
    with pytest.raises(MulliganError, match=said):
        read(result, job=job)
