"""Records the rare histories that reach each patch: `python tests/stored/record_patches.py RELEASE`.

A release that is in git history is installed from there, so run it for the release before a new patch too.
"""

import asyncio
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import Worker

from chaos.cluster import patiently
from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine import names
from support.program import mulligan_in
from support.releases import COMMITS, past_release
from support.replay import save_histories
from support.server import bare_server

SMALL = {"cpu": "10m", "memory": "16Mi"}


def gang(mebibytes, **fields):
    env = dict.fromkeys("AB", "x" * ((mebibytes << 20) // 64))
    return {"command": "true", "replicas": 32, "resources": SMALL, "env": env, **fields}


async def fail_calls(client, node):
    """Takes the node's calls in place of its agent, until the job has stopped the attempt or kept calling."""
    calls, is_enough = [], asyncio.Event()

    @activity.defn(name=names.RUN_ATTEMPT_ACTIVITY)
    async def run(_: dict) -> None:
        calls.append(None)
        if len(calls) > 6:
            is_enough.set()
        raise OSError("no disk")

    @activity.defn(name=names.STOP_ATTEMPT_ACTIVITY)
    async def stop(_: dict) -> None:
        is_enough.set()

    async with Worker(client, task_queue=names.node_task_queue("default", node), activities=[run, stop]):
        await is_enough.wait()


async def cancel_before_plan(start):
    """Cancels failing jobs, until one was waiting for the pool's plan."""
    for number in range(20):
        job = await start(f"undecided-{number}", {"command": "sleep 1; false"})
        while (await job.query(names.RECORD_QUERY))["state"] in ("Queued", "Running"):
            await asyncio.sleep(0.005)
        with suppress(RPCError, WorkflowFailureError):
            await job.cancel()
            await job.result()
        if (await job.query(names.RECORD_QUERY))["state"] == "Cancelled":
            return
    raise AssertionError("every plan came first")


async def exercise(user, address, target):
    client = await connect_to({"target_host": address})

    async def start(job, spec):
        handle = await client.start_workflow(
            names.JOB_WORKFLOW, {"spec": spec}, id=job, task_queue=names.job_task_queue("default")
        )
        await patiently(handle.describe, lambda found: found.history_length > 4)
        return handle

    user.start("worker", until_said="Ready")
    user.start(
        "node",
        "--name",
        "a",
        "--cpu",
        "2",
        "--memory",
        "2Gi",
        "--label",
        "is=a",
        "--allow-unsigned",
        until_said="Ready",
    )
    user("wait", *user.submit({"jobs": [gang(3)]}))
    await start("oversized", gang(5, nodeSelector={"is": "absent"}))

    running = await start("running", {"command": "sleep 600"})
    user.until_state("running", "Running")
    await running.signal(names.ADD_FOLLOWERS_SIGNAL, ["later"])
    user("reprioritize", "running", "--priority", "2")
    user("cancel", "running")
    user.until_state("running", "Cancelled")

    await cancel_before_plan(start)

    failing = user.start("node", "--name", "b", "--label", "is=b", "--allow-unsigned", until_said="Ready")
    failing.kill()
    failing.wait()
    await start("failing", {"command": "true", "nodeSelector": {"is": "b"}})
    await fail_calls(client, "b")

    user("apply", "-f", user.file(*({"kind": "Queue", "name": f"{'q' * 190}{each}"} for each in range(120))))
    await save_histories(
        client, target, f"WorkflowType IN ('{names.JOB_WORKFLOW}', '{names.CONFIG_WORKFLOW}')"
    )


if __name__ == "__main__":
    release = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch, bare_server(folder := Path(scratch)) as server:
        installed = past_release(release, folder / "release") if release in COMMITS else ""
        with mulligan_in(folder / "user", TEMPORAL_ADDRESS=server, PYTHONPATH=installed) as program:
            asyncio.run(exercise(program, server, Path(__file__).with_name(release) / "patches.json.gz"))
