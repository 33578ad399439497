"""The sidecar's program, with folders in place of its volumes and its bucket."""

import asyncio
import os
import signal
import subprocess

from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import receive, send
from mulligan.engine.attempt.handover import Inputs
from mulligan.engine.pods.files import KeptFiles, StoreAccess, Transfers
from mulligan.engine.pods.manifest import manifest
from mulligan.engine.spec.producers import Producer
from mulligan.worker.pod_files import serve
from support.files import contents_of
from support.pods import SITE, request_of


async def test_it_fetches_once_through_a_restart_and_sends_the_outputs_when_it_is_signalled(tmp_path):
    project, bucket, work = (tmp_path / name for name in ("project", "bucket", "work"))
    for folder in (project, bucket, work):
        folder.mkdir()
    (project / "data").touch(0o600)
    (project / "untouched").touch()
    store, fetched, last_words = Store(str(bucket), "n", "p"), tmp_path / "fetched", tmp_path / "last-words"
    digest = await send(store, project, list_inputs(project, ["."]).listed)
    orders = Transfers(store=str(bucket), namespace="n", pool="p", attempt=request_of("image: x").id,
                       inputs=Inputs(job="j", sent=digest), outputs=("*",))  # fmt: skip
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
    assert contents_of(tmp_path / "back") == {"data": (0o100600, b"changed")}


async def test_a_pods_command_reads_the_input_that_its_sidecar_fetched(tmp_path):
    project, bucket, work, volume = (tmp_path / name for name in ("project", "bucket", "work", "volume"))
    for folder in (project, bucket, work, volume):
        folder.mkdir()
    (project / "stdin").write_text("row\n")
    digest = await send(Store(str(bucket), "n", "p"), project, list_inputs(project, ["stdin"]).listed)
    request = request_of("{image: x, command: [sed, 's/$/ seen/']}")
    request = request.but(spec=request.spec.but(store=str(bucket), stdin_digest=digest))
    access = StoreAccess(image="ours", secret=None, temporal_namespace="n")
    pod = manifest(request, SITE.but(store_access=access))["spec"]
    [sidecar], [main] = pod["initContainers"], pod["containers"]
    orders = Transfers.model_validate_json(sidecar["command"][-1])
    serving = asyncio.create_task(serve(orders, work, volume / "fetched", tmp_path / "last-words"))
    while not ((volume / "fetched").exists() or serving.done()):
        await asyncio.sleep(0.01)
    serving.cancel()
    asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
    [mount] = (each["mountPath"] for each in main["volumeMounts"] if each["name"] == sidecar["name"])
    words = [word.replace("$$", "$").replace(mount, str(volume)) for word in main["command"]]
    assert (subprocess.check_output(words), "workingDir" in main) == (b"row seen\n", False)


async def test_a_pod_starts_among_the_outputs_that_another_pods_sidecar_sent(tmp_path):
    (bucket := tmp_path / "bucket").mkdir()

    async def run_pod(command, **fields):
        request = request_of("{image: x, command: y, outputs: [out]}")
        request = request.but(spec=request.spec.but(store=str(bucket), **fields))
        access = StoreAccess(image="ours", secret=None, temporal_namespace="n")
        [sidecar] = manifest(request, SITE.but(store_access=access))["spec"]["initContainers"]
        (work := (pod := tmp_path / str(len(fields))) / "work").mkdir(parents=True)
        orders = Transfers.model_validate_json(sidecar["command"][-1])
        serving = asyncio.create_task(serve(orders, work, pod / "fetched", pod / "last-words"))
        while not ((pod / "fetched").exists() or serving.done()):
            await asyncio.sleep(0.01)
        printed = subprocess.check_output(command, shell=True, cwd=work)
        os.kill(os.getpid(), signal.SIGTERM)
        await serving
        asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
        return request.id.job, printed

    first, _ = await run_pod("echo made > out")
    assert (await run_pod("cat in/out", producers=(Producer(name="a", id=first, into="in"),)))[1] == b"made\n"
