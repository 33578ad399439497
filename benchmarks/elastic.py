"""Elastic memory with real processes: on a node that memory binds, and in the pool's history."""

import asyncio
import os
import random
import statistics
import sys
from collections import Counter
from dataclasses import replace

from peers import JOBS, pool_events
from rigs import mulligan, timed, until

from mulligan.client import Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.simulation.finite_replay import ramp_of
from mulligan.engine.simulation.trace_replay import Row

# A node of 128Gi becomes one of 4Gi.
NODE_MEMORY, SHRINK = 4 << 30, 32
TEMPLATES, JOBS_EACH, MEAN_SECONDS = 5, 16, 8
STEADY_SECONDS = 20
POLICIES = {
    "requested": {"extends": "default"},
    "learned": {"extends": "default", "learnMemory": True},
    "elastic": {"extends": "elastic", "elasticMemory": {"settleAfter": 1}},
}
FOLLOW_RAMP = """
import sys, time
began, held, used = time.monotonic(), [], 0
for at, use in zip(map(float, sys.argv[1::2]), map(int, sys.argv[2::2])):
    time.sleep(max(began + at - time.monotonic(), 0))
    held.append(b"x" * (use - used))
    used = use
"""


def trace():
    """BENCH_TRACE names one. The default is made up, with peaks of about a third of the request."""
    if file := os.environ.get("BENCH_TRACE"):
        return read_trace(file).rows
    draw = random.Random(0)
    return [
        Row(
            f"t{kind}",
            (8 << 30) * kind,
            int((8 << 30) * kind * draw.lognormvariate(-1.2, 0.4)),
            draw.uniform(1, 3),
        )
        for _ in range(JOBS_EACH)
        for kind in range(1, TEMPLATES + 1)
    ]


def scaled_down(rows):
    """The first rows of the templates that asked for the most memory over time, in the trace's order."""
    asked, taken, kept = Counter(), Counter(), []
    for row in rows:
        asked[row.template] += row.request * row.seconds
    for row in rows:
        if row.template in dict(asked.most_common(TEMPLATES)) and taken[row.template] < JOBS_EACH:
            taken[row.template] += 1
            kept.append(row)
    scale = MEAN_SECONDS / statistics.mean(row.seconds for row in kept)
    return [
        row._replace(
            request=min(row.request // SHRINK, NODE_MEMORY),
            peak=row.peak // SHRINK,
            seconds=row.seconds * scale,
        )
        for row in kept
    ]


def job_of(row):
    steps = [str(each) for step in (*ramp_of(row), (row.seconds, row.peak)) for each in step]
    return Job(
        [sys.executable, "-Sc", FOLLOW_RAMP, *steps],
        name=row.template,
        memory=row.request,
        cpu=0,
        retry_policy="tried",
    )


async def apply(client, policy):
    await client.apply({"kind": "RetryPolicy", "name": "tried", **POLICIES[policy]})


async def on_one_node():
    """All jobs are submitted at once, to a pool that has learned nothing."""
    jobs, figures = list(map(job_of, scaled_down(trace()))), {}
    for policy in POLICIES:
        async with mulligan(memory=NODE_MEMORY) as rig:
            await apply(client := rig.clients["default"], policy)
            ids = await client.submit_many(jobs)
            seconds = await timed(waiting := asyncio.ensure_future(client.wait_many(ids)))
            assert {each.state for each in waiting.result()} == {"Succeeded"}
            lost = sum(
                attempt.subcategory != "lease-returned"
                for each in waiting.result()
                for attempt in each.attempts[:-1]
            )
            figures[policy] = {"seconds": seconds, "lostAttempts": lost}
            figures[policy]["overRequested"] = seconds / figures["requested"]["seconds"]
    return figures | {"jobs": len(jobs)}


async def history():
    """Each job lives long enough for its booking to fall."""
    job, events = Job(["sleep", "4"], memory="256Mi", retry_policy="tried"), {}
    for policy in ("requested", "elastic"):
        async with mulligan() as rig:
            await apply(client := rig.clients["default"], policy)
            before = await pool_events(rig)
            await rig.run(JOBS, job)
            events[policy] = (await pool_events(rig) - before) / JOBS
    async with mulligan() as rig:
        await apply(client := rig.clients["default"], "elastic")
        ids = await client.submit_many([replace(job, command=["sleep", "600"])] * 20)

        async def have_settled():
            [node] = await PoolClient(rig.temporal, "default").nodes()
            return node.elastic and node.elastic.replicas == 20 and node.elastic.booked_bytes < 256 << 20

        await until(have_settled)
        before = await pool_events(rig)
        await asyncio.sleep(STEADY_SECONDS)
        steady = await pool_events(rig) - before
        for each in ids:
            await client.cancel(each)
        await client.wait_many(ids)
    return {
        "poolEventsPerJob": events,
        "moreEventsPerJob": events["elastic"] - events["requested"],
        "eventsWhileSteady": steady,
    }
