"""What each kind of job, and an idle pool, costs a Temporal server, by the server's own counters."""

import asyncio
import statistics
from collections import Counter
from dataclasses import replace

import rigs
from failures import FAILING, POLICY
from rigs import SLOTS, TRUE

from mulligan.activities.tasks import for_each
from mulligan.client.internal.files.yaml_files import read_files
from mulligan.client.internal.pool.client import PoolClient

IDLE_SECONDS = 240
# The server publishes its counters a little late.
SETTLING_SECONDS = 5
# How many are submitted, and of what.
KINDS = {
    "findsRoom": (200, TRUE),
    "waitsForRoom": (100, replace(TRUE, cpu=SLOTS // 4)),
    "failsOnce": (100, FAILING),
    "runsTwoMinutes": (100, replace(TRUE, command=["sleep", "120"])),
    "packedIndex": (1, replace(TRUE, array=2_000, pack=100)),
}


async def counters(rig):
    await asyncio.sleep(SETTLING_SECONDS)
    writes, actions = rig.server_counts("persistence_requests"), rig.server_counts("action")
    return Counter(
        actions=actions.total(),
        heartbeats=actions["grpc_RecordActivityTaskHeartbeat"],
        writes=writes["CreateWorkflowExecution"] + writes["UpdateWorkflowExecution"],
    )


async def per_job():
    figures = {}
    async with rigs.mulligan(nodes=2) as rig:
        await PoolClient(rig.temporal, "default").change(read_files([POLICY]).change)
        before = await counters(rig)
        for kind, (count, job) in KINDS.items():
            records = await rig.run(count, job)
            after, jobs = await counters(rig), count * (job.array or 1)
            figures[kind] = {name: (after[name] - before[name]) / jobs for name in after}
            if not job.array:
                runs = await for_each(
                    records, lambda each: rig.temporal.get_workflow_handle(each.id).describe()
                )
                figures[kind]["historyKiB"] = (
                    statistics.mean(each.raw_info.history_size_bytes for each in runs) / 1024
                )
            before = after
    return figures


async def long_job():
    """Each waits for a node, and then runs for ten minutes."""
    count, job = 100, replace(TRUE, command=["sleep", "600"], cpu=0.5)
    async with rigs.mulligan(workers=2, tuned=False) as rig:
        pool, client = PoolClient(rig.temporal, "default"), rig.clients["default"]
        await pool.cordon(["n0"], cordoned=True)
        before = await counters(rig)
        jobs = await client.submit_many([job] * count)

        async def all_wait():
            return sum(each.waiting for each in await pool.job_sets()) == count

        await rigs.until(all_wait)
        await pool.cordon(["n0"], cordoned=False)
        assert {each.state for each in await for_each(jobs, client.wait)} == {"Succeeded"}
        after = await counters(rig)
    return {name: (after[name] - before[name]) / count for name in after}


async def idle():
    async with rigs.mulligan(nodes=3) as rig:
        before = await counters(rig)
        await asyncio.sleep(IDLE_SECONDS - SETTLING_SECONDS)
        after = await counters(rig)
    return {f"{name}PerMinute": (after[name] - before[name]) * 60 / IDLE_SECONDS for name in after}
