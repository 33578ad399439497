"""Elastic memory with real processes."""

import signal
import sys

import pytest

from chaos.cluster import patiently
from mulligan.client import Job
from mulligan.engine import names
from support.program import hog
from support.waiting import until

QUICK = {"kind": "RetryPolicy", "name": "quick", "extends": "elastic", "elasticMemory": {"settleAfter": 1}}
MI = 1 << 20
# It waits for a file, takes so many MiB in so many steps, and holds them until a second file is there.
GROWS = """
import os, sys, time
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.05)
wait_for(sys.argv[1])
size, steps = int(sys.argv[2]) << 20, int(sys.argv[3])
held = [time.sleep(0.05) or b"x" * (size // steps) for _ in range(steps)]
wait_for(sys.argv[4])
"""


def grows(folder, mebibytes, steps, gate="grow"):
    return [sys.executable, "-Sc", GROWS, str(folder / gate), str(mebibytes), str(steps), str(folder / "end")]


@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
def test_jobs_packs_and_gangs_outgrow_their_request_in_one_attempt(mulligan, enforcement):
    job = {"command": hog(60), "resources": {"cpu": 0, "memory": "16Mi"}, "retryPolicy": "elastic"}
    file = mulligan.file({"jobs": [job, job | {"array": 2, "pack": 2}, job | {"replicas": 2}]})
    done = mulligan("run", "-f", file, MULLIGAN_ENFORCEMENT=enforcement)
    assert "4 jobs outgrew the request without a restart" in done.stderr and "attempt 2" not in done.stderr


@pytest.mark.parametrize("steps", [20, 1])
def test_a_short_node_stops_an_elastic_job_however_fast_it_grows_and_never_another(mulligan, steps):
    node = {"kind": "Node", "name": "a", "resources": {"cpu": 4, "memory": "500Mi"}}
    mulligan.start("up", "-f", mulligan.file(node, QUICK), until_said="Ready")
    rigid, elastic = mulligan.submit(
        {
            "jobs": [
                {"command": grows(mulligan.folder, 240, 1, "later"), "resources": {"memory": "300Mi"}},
                {
                    "command": grows(mulligan.folder, 240, steps),
                    "resources": {"memory": "32Mi"},
                    "retryPolicy": "quick",
                },
            ]
        }
    )
    for job in (rigid, elastic):
        mulligan.until_state(job, "Running")
    (mulligan.folder / "grow").touch()
    mulligan.until_state(elastic, "Queued")
    (mulligan.folder / "later").touch()
    (mulligan.folder / "end").touch()
    [whole], [stopped, _] = (job["attempts"] for job in mulligan.json("wait", rigid, elastic)["jobs"])
    assert whole["exitCode"] == 0 and stopped["category"] == "oom"
    assert 32 * MI < stopped["peakMemoryBytes"] < stopped["memoryLimitBytes"]


def test_a_pack_on_a_short_node_loses_one_index_and_then_waits_for_its_whole_request(mulligan):
    node = {"kind": "Node", "name": "a", "resources": {"cpu": 4, "memory": "500Mi"}}
    mulligan.start("up", "-f", mulligan.file(node, QUICK), until_said="Ready")
    job = {"command": grows(mulligan.folder, 240, 20), "resources": {"memory": "300Mi"}}
    [array] = mulligan.submit({"jobs": [job | {"array": 3, "pack": 3, "retryPolicy": "quick"}]})
    until(lambda: mulligan.json("nodes")["nodes"][0]["elastic"])
    [rigid] = mulligan.submit({"jobs": [job | {"command": ["sleep", "600"]}]})
    mulligan.until_state(rigid, "Running")
    (mulligan.folder / "grow").touch()
    mulligan.until_state(f"{array}.pack-0", "Queued")
    (mulligan.folder / "end").touch()
    mulligan("cancel", rigid)
    assert [len(each["attempts"]) for each in mulligan.json("wait", array)["jobs"]] == [2, 1, 1]


async def test_a_booking_goes_on_following_its_job_through_restarts_of_the_agent_and_the_pool(
    cluster, tmp_path
):
    async def until_booked(holds):
        await patiently(
            cluster.pool.nodes,
            lambda nodes: nodes and nodes[0].elastic and holds(nodes[0].elastic.booked_bytes),
        )

    await cluster.client.apply(QUICK)
    job = await cluster.client.submit(Job(grows(tmp_path, 100, 1), memory="512Mi", retry_policy="quick"))
    await until_booked(lambda booked: booked < 64 * MI)
    await cluster.temporal.get_workflow_handle(names.pool_id("default")).terminate()
    await until_booked(lambda booked: booked < 64 * MI)
    cluster.components["node-a"].signal(signal.SIGKILL)
    (tmp_path / "grow").touch()
    await until_booked(lambda booked: 150 * MI < booked < 200 * MI)
    (tmp_path / "end").touch()
    assert len((await cluster.client.wait(job)).attempts) == 1
