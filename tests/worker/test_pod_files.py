"""The sidecar's program, with folders in place of its volumes and its bucket."""

import asyncio
import os
import signal

from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import receive, send
from mulligan.engine.pods.files import KeptFiles, Transfers
from mulligan.worker.pod_files import serve
from support.pods import request_of


async def test_it_fetches_once_through_a_restart_and_sends_the_outputs_when_it_is_signalled(tmp_path):
    project, bucket, work = (tmp_path / name for name in ("project", "bucket", "work"))
    for folder in (project, bucket, work):
        folder.mkdir()
    (project / "data").touch(0o600)
    store, fetched, last_words = Store(str(bucket), "n", "p"), tmp_path / "fetched", tmp_path / "last-words"
    digest = await send(store, project, list_inputs(project, ["data"]).listed)
    orders = Transfers(store=str(bucket), namespace="n", pool="p", attempt=request_of("image: x").id,
                       inputs_digest=digest, outputs=("data",), working_dir="")  # fmt: skip
    first = asyncio.create_task(serve(orders, work, fetched, last_words))
    while not (fetched.exists() or first.done()):
        await asyncio.sleep(0.01)
    assert (work / "data").stat().st_mode & 0o777 == 0o666
    (work / "data").write_text("changed")
    first.cancel()

    second = asyncio.create_task(serve(orders, work, fetched, last_words))
    await asyncio.sleep(0)
    os.kill(os.getpid(), signal.SIGTERM)
    await second
    asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
    await receive(
        store, KeptFiles.model_validate_json(last_words.read_text()).outputs.digest, tmp_path / "back"
    )
    assert (tmp_path / "back/data").read_text() == "changed"
