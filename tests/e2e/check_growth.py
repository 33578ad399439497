"""Growing in place, pausing and elastic memory, with real processes."""

import asyncio
import re
import signal
import sys

import pytest

from chaos.cluster import patiently
from chaos.faults import Fault, inflict
from mulligan.client import Job
from mulligan.engine import names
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


NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 4, "memory": "500Mi"}}


def until_paused(mulligan):
    [job] = until(lambda: mulligan.json("nodes")["nodes"][0]["paused"])
    return job


@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
@pytest.mark.parametrize("policy", ["default", "elastic"])
def test_jobs_packs_and_gangs_outgrow_their_request_in_one_attempt(mulligan, enforcement, policy):
    for gate in ("grow", "end"):
        (mulligan.folder / gate).touch()
    job = {
        "command": grows(mulligan.folder, 80, 20),
        "resources": {"cpu": 0, "memory": "48Mi"},
        "retryPolicy": policy,
    }
    file = mulligan.file(
        {"jobs": [job, job | {"array": 2, "pack": 2}, job | {"replicas": 2, "failFast": True}]}
    )
    done = mulligan("run", "-f", file, MULLIGAN_ENFORCEMENT=enforcement)
    assert "4 jobs outgrew the request without a restart" in done.stderr and "attempt 2" not in done.stderr
    assert "It grew in place from 48Mi to" in done.stderr


@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
def test_on_a_full_node_a_job_is_paused_says_so_and_gets_freed_room_before_new_work(mulligan, enforcement):
    mulligan.env["MULLIGAN_ENFORCEMENT"] = enforcement
    mulligan.start("up", "-f", mulligan.file(NODE), until_said="Ready")
    neighbour, grower = mulligan.submit(
        {
            "jobs": [
                {"command": grows(mulligan.folder, 240, 1, "later"), "resources": {"memory": "300Mi"}},
                {"command": grows(mulligan.folder, 240, 40), "resources": {"memory": "64Mi"}},
            ]
        }
    )
    for job in (neighbour, grower):
        mulligan.until_state(job, "Running")
    (mulligan.folder / "grow").touch()
    assert until_paused(mulligan) == grower
    [late] = mulligan.submit({"jobs": [{"command": "true", "resources": {"memory": "16Mi"}}]})
    until(lambda: "keeps its memory for paused jobs" in mulligan("why", late).stdout)
    assert all("paused for memory" in mulligan(each, grower).stdout for each in ("show", "why"))
    assert re.search(rf"PAUSED FOR\s+{grower}\s+a\s+memory", mulligan("top").stdout)
    (mulligan.folder / "later").touch()
    (mulligan.folder / "end").touch()
    attempts = {job["id"]: job["attempts"] for job in mulligan.json("wait", neighbour, grower, late)["jobs"]}
    [whole], [grown] = attempts[neighbour], attempts[grower]
    assert (whole["pausedSeconds"], grown["grewFromBytes"]) == (None, 64 * MI) and grown["pausedSeconds"] > 0


def test_of_two_jobs_that_wait_for_each_others_room_one_is_retried_with_more(mulligan):
    (mulligan.folder / "end").touch()
    mulligan.start("up", "-f", mulligan.file(NODE), until_said="Ready")
    jobs = mulligan.submit(
        {"jobs": [{"command": grows(mulligan.folder, 400, 80), "resources": {"memory": "240Mi"}}] * 2}
    )
    for job in jobs:
        mulligan.until_state(job, "Running")
    (mulligan.folder / "grow").touch()
    [_], [stopped, retry] = sorted((job["attempts"] for job in mulligan.json("wait", *jobs)["jobs"]), key=len)
    assert (stopped["category"], "no room" in stopped["message"]) == ("oom", True)
    assert retry["memoryBytes"] == min(2 * stopped["peakMemoryBytes"], 500 * MI)


def test_a_packs_index_is_paused_like_any_job(mulligan):
    mulligan.start("up", "-f", mulligan.file(NODE, QUICK), until_said="Ready")
    job = {"command": grows(mulligan.folder, 240, 20), "resources": {"memory": "300Mi"}}
    [array] = mulligan.submit({"jobs": [job | {"array": 3, "pack": 3, "retryPolicy": "quick"}]})
    until(lambda: mulligan.json("nodes")["nodes"][0]["elastic"])
    [neighbour] = mulligan.submit({"jobs": [job | {"command": ["sleep", "600"]}]})
    mulligan.until_state(neighbour, "Running")
    (mulligan.folder / "grow").touch()
    assert until_paused(mulligan) == f"{array}.pack-0"
    (mulligan.folder / "end").touch()
    mulligan("cancel", neighbour)
    assert [len(each["attempts"]) for each in mulligan.json("wait", array)["jobs"]] == [1, 1, 1]


@pytest.mark.parametrize(
    ("flags", "categories"), [([], ["oom", None]), (["--memory", "512Mi"], ["uncategorized"])]
)
def test_a_runtimes_own_report_is_an_oom_only_if_no_memory_was_stated(mulligan, flags, categories):
    limited = f'ulimit -d $((MULLIGAN_MEMORY_BYTES / 1024)); exec {sys.executable} -Sc "import sys; sys.tracebacklimit = 0; bytes(600 << 20)"'
    report = mulligan.json("run", *flags, "--", "sh", "-c", limited, status=int(bool(flags)))
    assert [each["category"] for each in report["jobs"][0]["attempts"]] == categories


@pytest.mark.parametrize(("flags", "categories"), [([], ["oom", None]), (["--memory", "512Mi"], [None])])
def test_a_runtimes_death_in_a_pipeline_that_exits_with_0_is_an_oom_if_no_memory_was_stated(
    mulligan, flags, categories
):
    words = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space'
    step = f"[ $MULLIGAN_MEMORY_BYTES -gt {512 * MI} ] || {{ echo '{words}' >&2; exit 1; }}"
    report = mulligan.json("run", *flags, "--", "sh", "-c", f"( {step} ) | sort; seq 40000 >&2")
    assert [each["category"] for each in report["jobs"][0]["attempts"]] == categories


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_an_outage_that_outlasts_the_lease_pauses_jobs_and_packs_and_costs_them_nothing(
    cluster, tmp_path, fault
):
    client, wait = (
        cluster.client,
        f"echo $$ >> {tmp_path}/pids; until [ -e {tmp_path}/go ]; do sleep 0.1; done",
    )
    await client.apply({"kind": "Settings", "nodeLostAfter": 8})
    job, array, doomed = await client.submit_many(
        [Job(wait), Job(wait, array=2, pack=2), Job(wait + "; sleep 600")]
    )
    await asyncio.to_thread(
        until, lambda: (tmp_path / "pids").exists() and len((tmp_path / "pids").read_text().split()) == 3
    )
    await inflict(cluster, Fault(0, fault, ["server"], 30), None)
    await patiently(lambda: client.cancel(doomed))
    (tmp_path / "go").touch()
    [attempt] = (await client.wait(job)).attempts
    assert attempt.paused_seconds > 15 and (await client.wait(array)).succeeded == 2
    assert (await client.wait(doomed)).state == "Cancelled" and len(
        (tmp_path / "pids").read_text().split()
    ) == 4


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
