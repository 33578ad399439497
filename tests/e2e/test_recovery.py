"""Terminations, restarts and a full disk, on a fleet."""

import asyncio
import signal
import subprocess
from pathlib import Path

import pytest

from chaos.cluster import patiently
from chaos.faults import EVERYTHING, Fault, inflict
from mulligan.client import Job
from mulligan.engine import names
from support.held_jobs import held, started
from support.histories import run_id_of
from support.program import HARD_LIMIT
from support.waiting import is_alive, until


async def test_an_attempt_outlives_the_server_the_worker_and_its_agent_at_once(cluster, tmp_path):
    job = await cluster.client.submit(held(tmp_path, "pid", fail_fast=True))
    pid = await started(tmp_path, "pid")
    await inflict(
        cluster, Fault(0, "kill", [name for name in EVERYTHING if name in cluster.components], 0), None
    )
    (tmp_path / "go").touch()
    record = await cluster.client.wait(job)
    assert (record.state, len(record.attempts), (tmp_path / "pid").read_text()) == (
        "Succeeded",
        1,
        f"{pid}\n",
    )
    for name in ("node-a", "worker-1"):
        component = cluster.components[name]
        await patiently(
            lambda component=component: asyncio.to_thread(component.output.read_text),
            lambda said: said.count("Ready.") == 2,
        )
        component.is_held = True
        component.signal(signal.SIGTERM)
        assert await asyncio.to_thread(component.process.wait) == 0


async def test_a_new_pool_recovers_its_nodes_jobs_and_statistics_and_a_terminated_job_frees_its_room(
    cluster, tmp_path
):
    client, pool_id = cluster.client, names.pool_id("default")
    await client.apply({"kind": "Queue", "name": "default", "maxResources": {"cpu": 1}})
    await client.run(Job("true", name="learned"))
    running = await client.submit(held(tmp_path, "first"))
    pid = await started(tmp_path, "first")
    waiting = await client.submit(Job("true"))

    async def counts():
        return [(each.running, each.waiting) for each in await cluster.pool.queues()]

    await patiently(counts, lambda found: found == [(1, 1)])
    before = await run_id_of(cluster.temporal, pool_id)
    for workflow_id in (pool_id, names.config_id("default")):
        await cluster.temporal.get_workflow_handle(workflow_id).terminate()
    await patiently(counts, lambda found: found == [(1, 1)], 60)
    assert await run_id_of(cluster.temporal, pool_id) != before
    assert [(node.name, node.state, node.jobs) for node in await cluster.pool.nodes()] == [("a", "Ready", 1)]
    assert [(each.template, each.successes) for each in await cluster.pool.templates()] == [("learned", 1)]
    await cluster.temporal.get_workflow_handle(running).terminate()
    # Sooner than the pool would look the job up by itself.
    assert ((await client.wait(waiting, timeout=90)).state, is_alive(pid)) == ("Succeeded", False)


async def test_a_job_that_keeps_running_offline_outlasts_the_lease_that_pauses_another(cluster, tmp_path):
    client, agent = cluster.client, cluster.components["node-a"]
    await client.apply({"kind": "Settings", "nodeLostAfter": 8})
    kept, other = await client.submit_many(
        [held(tmp_path, "kept", keep_running_offline=True), held(tmp_path, "other", fail_fast=True)]
    )
    kept_pid, other_pid = await started(tmp_path, "kept"), await started(tmp_path, "other")
    agent.is_held = True
    agent.signal(signal.SIGKILL)
    assert (await client.wait(other)).attempts[0].subcategory == "lease-expired"
    (tmp_path / "go").touch()
    await asyncio.to_thread(until, lambda: not is_alive(kept_pid))
    assert is_alive(other_pid)
    agent.is_held = False
    await asyncio.to_thread(until, lambda: not is_alive(other_pid))
    record = await client.wait(kept)
    assert (record.state, len(record.attempts)) == ("Succeeded", 1)


async def test_a_job_that_fills_the_disk_loses_only_its_log(cluster, tmp_path):
    mount = 'mount -t tmpfs -o size=1m none "$MULLIGAN_HOME" && exec "$@"'
    wrapper, agent = (
        ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"],
        cluster.components["node-a"],
    )
    if not Path("/proc/self/ns/mnt").exists() or subprocess.run([*wrapper, "true"], env=agent.env).returncode:
        pytest.skip("no small disk can be mounted here")
    await cluster.client.apply({"kind": "Settings", "nodeLostAfter": 10})
    agent.command = [*wrapper, *agent.command, "--name", "small", "--label", "disk=small"]
    agent.signal(signal.SIGTERM)
    await patiently(cluster.pool.nodes, lambda nodes: len(nodes) == 2)
    # It outlasts a lease, so that must be renewed on the full disk too.
    filling = "cat /dev/zero > big; seq 100000; sleep 11; [ $(stat -f -c %a .) = 0 ]"
    record = await cluster.client.run(Job(filling, fail_fast=True, node_selector={"disk": "small"}))
    assert len(record.attempts) == 1


async def test_a_pack_repeats_no_index_after_its_agent_is_killed_and_each_has_its_own_log_and_limit(
    cluster, tmp_path
):
    client, index = cluster.client, "$MULLIGAN_INDEX"
    held_up = (
        f"[ {index} != 2 ] || {{ echo $$ > {tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.1; done; }}"
    )
    hungry = f"[ {index} != 3 ] || dd if=/dev/zero bs=20M count=1 2>/dev/null | sleep 0.7"
    await client.apply(HARD_LIMIT)
    array = await client.submit(
        Job(f"echo {index} | tee -a {tmp_path}/ran; {held_up}; {hungry}", memory="16Mi", array=5, pack=5)
    )
    last = asyncio.create_task(client.wait(f"{array}.4"))
    await started(tmp_path, "pid")
    await inflict(cluster, Fault(0, "kill", ["node-a"], 0), None)
    (tmp_path / "go").touch()
    assert ((await client.wait(array)).succeeded, (await last).state) == (5, "Succeeded")
    assert (tmp_path / "ran").read_text().split() == ["0", "1", "2", "3", "4", "3"]
    assert [(await client.logs(f"{array}.{each}", attempt=1))[:2] for each in range(5)] == [
        f"{each}\n" for each in range(5)
    ]
    assert [each.category for each in (await client.get(f"{array}.3")).attempts] == ["oom", None]
