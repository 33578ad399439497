"""Mulligan, bare Temporal and Slurm in turn, three times each."""

import asyncio
import statistics
from collections import defaultdict
from dataclasses import replace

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
        array = replace(TRUE, name="array", array=INDICES)
        return figures | {
            # It has yet to learn how long one index takes.
            "autoArraySeconds": await timed(rig.run(1, replace(array, pack="auto"))),
            "arraySeconds": await timed(rig.run(1, replace(array, pack=PACK))),
        }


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


async def measure():
    contenders, runs = {"mulligan": of_mulligan, "bare": of_bare, "slurm": of_slurm}, defaultdict(list)
    if skipped := slurm.why_skipped():
        del contenders["slurm"]
    for _ in range(REPEATS):
        for name, run in contenders.items():
            runs[name].append(await run())
    medians = {
        name: {key: statistics.median(each[key] for each in found) for key in found[0]}
        for name, found in runs.items()
    }
    ours, ratios = medians["mulligan"], {}
    for name in medians.keys() - {"mulligan"}:
        theirs = medians[name]
        ratios[f"throughputOver{name.title()}"] = theirs["jobsSeconds"] / ours["jobsSeconds"]
        ratios[f"latencyOver{name.title()}"] = ours["oneJobSeconds"] / theirs["oneJobSeconds"]
        if "arraySeconds" in theirs:
            ratios[f"arrayThroughputOver{name.title()}"] = theirs["arraySeconds"] / ours["arraySeconds"]
    return (
        medians
        | {"ratios": dict(sorted(ratios.items())), "runs": runs}
        | ({"slurm": {"skipped": skipped}} if skipped else {})
    )
