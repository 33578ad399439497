"""Which jobs `retry` signs anew. Anyone who reaches Temporal can write a job that claims to be ours."""

from types import SimpleNamespace

import pytest

from mulligan.client.internal.jobs import new_inputs
from mulligan.client.internal.pool.keys import ClientKey
from mulligan.engine.attempt.signature import sign
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.settings import Settings

KEY = b"0123456789abcdef"


@pytest.mark.parametrize(
    ("signer", "changes", "said"),
    [
        (KEY, {}, "as they are now: added code"),
        (b"another key here", {}, "another key than yours"),
        (None, {}, "not signed"),
        (KEY, {"command": "forged"}, "another key than yours"),
        (KEY, {"store": "/elsewhere"}, "another pool or store"),
        (KEY, {"sent_from": None}, "does not say where"),
    ],
)
async def test_files_are_sent_only_for_a_job_that_we_signed_as_it_is(
    tmp_path, monkeypatch, signer, changes, said
):
    async def config():
        return SimpleNamespace(settings=Settings())

    async def key_for(_):
        return ClientKey(KEY, tmp_path)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").touch()
    (tmp_path / "store").mkdir()
    store = new_inputs.Store(str(tmp_path / "store"), "n", "p")
    monkeypatch.setattr(new_inputs, "key_for", key_for)
    monkeypatch.setattr(new_inputs.staging, "store_for_files", lambda *_: store)
    spec = JobSpec(
        command="x", inputs=["code"], inputs_digest="0" * 64, store=store.location, sent_from=str(tmp_path)
    )
    envelope = Envelope(pool="p", spec=spec)
    envelope = envelope.but(signature=signer and sign(signer, "j", envelope), spec=spec.but(**changes))
    told = []
    found = await new_inputs.send_new_inputs(
        SimpleNamespace(name="p", config=config), {"j": envelope}, told.append, ""
    )
    is_ours = signer == KEY and not changes
    assert said in told[0] and bool(found) == any(store.listing("files")) == is_ours
