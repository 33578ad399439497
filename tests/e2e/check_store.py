"""Jobs on two nodes that share no disk with each other or with their submitter, but for a store."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from chaos.cluster import patiently
from mulligan.activities.store.expiry import needed_in
from mulligan.client import Client, InputError, Job, JobFailedError
from mulligan.client.internal.jobs.outputs import fetch_outputs
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to
from support.files import make_files
from support.held_jobs import started
from support.program import mulligan_in, shared_key
from support.s3 import BUCKET, SECRET, s3_server
from support.server import bare_server


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        bare_server(tmp_path_factory.mktemp("server")) as address,
        s3_server(tmp_path_factory.mktemp("s3")) as s3,
    ):
        yield {"TEMPORAL_ADDRESS": address, **s3, **shared_key(tmp_path_factory.mktemp("key"))}


@pytest.fixture
async def fleet(servers, tmp_path, monkeypatch):
    for name, value in (servers | {"MULLIGAN_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(make_files(tmp_path / "project", {"run.sh": "cat data/in", "data/in": "given"}))
    with ExitStack() as machines:

        def start(name, *command):
            machine = machines.enter_context(
                mulligan_in(tmp_path / name, MULLIGAN_POOL=tmp_path.name, **servers)
            )
            return machine.start(*command)

        start("control", "worker")
        nodes = {name: start(name, "node", "--name", name, "--cpu", "4") for name in "ab"}
        temporal = await connect_to({"target_host": servers["TEMPORAL_ADDRESS"]})
        pool = PoolClient(temporal, tmp_path.name)
        await patiently(pool.nodes, lambda known: len(known) == 2)
        yield SimpleNamespace(client=Client(temporal, pool=pool.name), pool=pool, nodes=nodes, restart=start)


async def outputs_of(fleet, record, folder):
    delivery = await fetch_outputs(fleet.pool, record, folder / record.id, pytest.fail)
    return {name: (folder / record.id / name).read_text() for name in delivery.files}


async def test_through_s3_inputs_go_in_outputs_come_back_a_checkpoint_follows_and_logs_outlast_their_node(
    fleet, tmp_path
):
    client = fleet.client
    await client.apply({"kind": "Settings", "store": f"s3://{BUCKET}/team"})
    large = "x" * (11 << 20)
    make_files(tmp_path / "project", {"large": large})
    command = "mkdir out; sh run.sh > out/seen; env > out/env; cp large out/; echo y >> out/large; echo 1 > data/in; exit 3"
    failed = await client.wait(await client.submit(Job(command, inputs=["."], outputs=["out", "*.none"])))
    kept = await outputs_of(fleet, failed, tmp_path)
    assert (failed.state, kept["out/seen"], kept["out/large"] == large + "y\n") == ("Failed", "given", True)
    assert "MULLIGAN_JOB_ID" in kept["out/env"] and SECRET not in kept["out/env"]
    assert failed.attempts[-1].message == "Nothing matches the output *.none."

    sweep = await client.run(
        Job("sh run.sh > $n; echo $n", inputs=["."], outputs=["?"], matrix={"n": [1, 2, 3]}, pack=2)
    )
    assert await outputs_of(fleet, await client.get(f"{sweep.id}.2"), tmp_path) == {"3": "given"}

    resumable = f"cd $MULLIGAN_CHECKPOINT_DIR; echo $MULLIGAN_NODE >> nodes; cat nodes; echo said >&2; [ $MULLIGAN_ATTEMPT = 2 ] || {{ echo $$ > {tmp_path}/pid; exec sleep 600; }}"
    job = await client.submit(Job(resumable))
    await started(tmp_path, "pid")
    await fleet.pool.drain([first := (await client.get(job)).attempts[0].node])
    second = (await client.wait(job)).attempts[1].node
    for node in fleet.nodes.values():
        node.kill()
    logs = [sorted((await client.logs(job, attempt=number)).split()) for number in (1, 2)]
    assert first != second and logs == [[first, "said"], ["a", "b", "said"]]
    assert await client.logs(f"{sweep.id}.1") == "2\n"


async def test_a_store_that_is_away_costs_no_budget_and_no_attempt_runs_again(fleet, tmp_path):
    client, store, away = fleet.client, tmp_path / "store", tmp_path / "away"
    await client.apply({"kind": "Settings", "store": str(store)})
    held = f"echo $$ >> {tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo made > model"
    ending = await client.submit(Job(held, outputs=["model"]))
    await started(tmp_path, "pid")
    await fleet.pool.cordon(["a", "b"], cordoned=True)
    starting = await client.submit(
        Job("sh run.sh", inputs=["."], start_window={"initial": 1, "limit": 100, "growth": "none"})
    )
    schedule = await client.submit(Job("true", inputs=["data"], schedule="@yearly"))
    needed = await patiently(
        lambda: needed_in(client.temporal, fleet.pool.name), lambda each: len(each.inputs) == 3
    )
    assert needed.job_stems == {ending, starting} and len(needed.inputs - {""}) == 2
    await client.cancel(schedule)

    store.rename(away)
    (tmp_path / "go").touch()
    await fleet.pool.cordon(["a", "b"], cordoned=False)
    slow = (await patiently(lambda: client.get(starting), lambda record: len(record.attempts) > 1)).attempts[
        0
    ]
    assert (slow.subcategory, slow.decision) == (
        "start-timeout",
        "requeue",
    ) and "no such folder" in slow.message
    node = (record := await client.get(ending)).attempts[0].node
    assert record.state == "Running"
    [wait] = (
        await patiently(lambda: client.why(ending), lambda why: "no such folder" in why.reasons[0].text)
    ).reasons
    assert wait.kind == "files" and f"its outputs wait for the store. Node {node} cannot use" in wait.text
    fleet.nodes[node].kill()
    await asyncio.to_thread(fleet.nodes[node].wait)
    fleet.restart(node, "node", "--name", node, "--cpu", "4")

    away.rename(store)
    assert (await client.wait(starting)).state == "Succeeded"
    record = await client.wait(ending)
    assert (len(record.attempts), await outputs_of(fleet, record, tmp_path)) == (1, {"model": "made\n"})
    assert len((tmp_path / "pid").read_text().split()) == 1
    assert not list(tmp_path.glob("?/home/nodes/*/*/jobs/*/*/work/run.sh"))


async def test_without_a_store_a_job_is_told_how_to_get_its_files_and_a_shared_disk_gives_them(
    fleet, tmp_path
):
    client = fleet.client
    with pytest.raises(JobFailedError, match="To bring files"):
        await client.run(Job("sh run.sh"))
    with pytest.raises(InputError, match="inputs: the pool has no store"):
        await client.submit(Job("sh run.sh", inputs=["."]))
    await client.apply({"kind": "Settings", "sharedFilesystem": True})
    await client.run(Job("cat in > ../out", working_dir="data"))
    assert (tmp_path / "project" / "out").read_text() == "given"
