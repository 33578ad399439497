"""Mulligan, bare Temporal, HyperQueue and Slurm in turn, three times each. BENCH_SKIP=slurm skips one."""

import asyncio
import os
import statistics
from collections import defaultdict
from dataclasses import replace

import hyperqueue_rig
import rigs
import slurm
from rigs import TRUE, timed

from mulligan.engine import names

JOBS, INDICES, PACK, REPEATS = 300, 1_000, 100, 3


async def latency(rig):
    times = []
    # Long enough for the outbox and the pool to be idle again, and spread over Slurm's tick of a second.
    for pause in (0.5, 0.7, 0.9, 1.1, 1.3):
        await asyncio.sleep(pause)
        times.append(await timed(rig.run(1)))
    return statistics.median(times)


async def pool_events(rig):
    """Of every run of the pool's workflow so far."""
    query, pool = (
        f"WorkflowId = '{names.pool_id('default')}' AND ExecutionStatus = 'ContinuedAsNew'",
        names.pool_id("default"),
    )
    earlier = sum([each.history_length async for each in rig.temporal.list_workflows(query)])
    return earlier + (await rig.temporal.get_workflow_handle(pool).describe()).history_length


async def on_temporal(rig):
    figures = {"oneJobSeconds": await latency(rig)}
    cpu, writes = rig.cpu_seconds(), rig.server_counts("persistence_requests")
    figures["jobsSeconds"] = await timed(rig.run(JOBS))
    for name, seconds in (rig.cpu_seconds() - cpu).items():
        figures[f"{name.split()[0]}CpuMsPerJob"] = seconds * 1000 / JOBS
    writes = rig.server_counts("persistence_requests") - writes
    return figures | {
        "workflowWritesPerJob": (writes["CreateWorkflowExecution"] + writes["UpdateWorkflowExecution"]) / JOBS
    }


async def of_mulligan():
    async with rigs.mulligan() as rig:
        events = await pool_events(rig)
        figures = await on_temporal(rig)
        # The five single jobs are in this too, which can only raise it.
        figures["poolEventsPerJob"] = (await pool_events(rig) - events) / JOBS
        array = replace(TRUE, name="array", array=INDICES, pack=PACK)
        return figures | {"arraySeconds": await timed(rig.run(1, array))}


async def of_bare():
    async with rigs.bare() as rig:
        return await on_temporal(rig)


async def of_slurm():
    async with slurm.slurm() as rig:
        return {
            "oneJobSeconds": await latency(rig),
            "jobsSeconds": await timed(rig.run(JOBS)),
            "arraySeconds": await timed(rig.run(INDICES, as_array=True)),
        }


async def of_hyperqueue():
    async with hyperqueue_rig.hyperqueue() as rig:
        return {
            "oneJobSeconds": await latency(rig),
            "jobsSeconds": await timed(rig.run(JOBS)),
            "arraySeconds": await timed(rig.run(1, array=INDICES)),
        }


async def in_turns(contenders):
    """Return the medians of each contender's figures, and the figures of all its turns."""
    runs = defaultdict(list)
    for _ in range(REPEATS):
        for name, run in contenders.items():
            runs[name].append(await run())
    medians = {
        name: {key: statistics.median(each[key] for each in found) for key in found[0]}
        for name, found in runs.items()
    }
    return medians, dict(runs)


async def measure():
    contenders, skipped = {"mulligan": of_mulligan, "bare": of_bare}, {}
    unwanted = os.environ.get("BENCH_SKIP", "").lower().split(",")
    for name, run, rig in (("hyperQueue", of_hyperqueue, hyperqueue_rig), ("slurm", of_slurm, slurm)):
        if why := "BENCH_SKIP names it" if name.lower() in unwanted else rig.why_skipped():
            skipped[name] = {"skipped": why}
        else:
            contenders[name] = run
    medians, runs = await in_turns(contenders)
    ours, ratios = medians["mulligan"], {}
    for name in medians.keys() - {"mulligan"}:
        theirs, over = medians[name], f"Over{name[0].upper()}{name[1:]}"
        ratios[f"throughput{over}"] = theirs["jobsSeconds"] / ours["jobsSeconds"]
        ratios[f"latency{over}"] = ours["oneJobSeconds"] / theirs["oneJobSeconds"]
        if "arraySeconds" in theirs:
            ratios[f"arrayThroughput{over}"] = theirs["arraySeconds"] / ours["arraySeconds"]
    return medians | skipped | {"ratios": dict(sorted(ratios.items())), "runs": runs}
