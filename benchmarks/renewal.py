"""How long a pool with 50,000 waiting jobs decides nothing as it continues as new.

Those jobs are only messages, with no workflows behind them. The times are the server's own.
"""

import asyncio
import random
import statistics

import production
import rigs

from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.messages import Ask, Drain
from mulligan.engine.scheduling.shape import Shape

JOBS, BATCH, RENEWALS = 50_000, 2_000, 3
POOL = names.pool_id("default")


def asks():
    draw = random.Random(0)
    for number in range(JOBS):
        yield Ask(
            job=f"train-{draw.randbytes(5).hex()}",
            sequence=1,
            attempt=1,
            queue="bulk",
            job_set=f"s{number % 5}",
            shape=Shape(resources={"cpu": 1000, "memory": (1 + number % 50) << 20}),
            priority=0,
            template="train",
            age=number,
        )


async def events_of(client, run):
    return [each async for each in client.get_workflow_handle(POOL, run_id=run).fetch_history_events()]


def is_activity(event, name):
    return event.activity_task_scheduled_event_attributes.activity_type.name == name


async def stall(client, old, new):
    """From the start of the task that begins to save, to the end of the one that has loaded."""
    before, after = await events_of(client, old), await events_of(client, new)
    last_read = max(
        (at for at, each in enumerate(after) if is_activity(each, names.READ_PART_ACTIVITY)), default=0
    )
    read = (
        next(
            (
                at
                for at in range(last_read, len(after))
                if after[at].HasField("activity_task_completed_event_attributes")
            ),
            0,
        )
        if last_read
        else 0
    )
    loaded = next(each for each in after[read:] if each.HasField("workflow_task_completed_event_attributes"))
    first_save = next(
        (
            at
            for at, each in enumerate(before)
            if b"write_snapshot_part" in each.marker_recorded_event_attributes.SerializeToString()
        ),
        len(before),
    )
    began = next(
        each for each in before[first_save::-1] if each.HasField("workflow_task_started_event_attributes")
    )
    return (loaded.event_time.ToDatetime() - began.event_time.ToDatetime()).total_seconds()


async def measure():
    async with production.fleet() as rig:
        client, pool, waiting = rig.temporal, PoolClient(rig.temporal, "default"), list(asks())
        await production.fill_queue(rig)
        for first in range(0, JOBS, BATCH):
            await rpc.tell_pool(client, "default", waiting[first : first + BATCH])
            await rigs.until(pool.queues)
        stalls = []
        for _ in range(RENEWALS):
            old = new = (await rpc.describe(client, POOL)).run_id
            while new == old:
                await rpc.tell_pool(client, "default", [Drain(node="none")])
                await asyncio.sleep(0.02)
                new = (await rpc.describe(client, POOL)).run_id
            assert sum(each.waiting for each in await rigs.until(pool.job_sets)) == JOBS
            stalls.append(await stall(client, old, new))
        return {"stallSeconds": statistics.median(stalls), "longestStallSeconds": max(stalls)}
