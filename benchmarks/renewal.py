"""How long a pool with 50,000 waiting jobs decides nothing as it continues as new.

Those jobs are only messages, with no workflows behind them. The times are the server's own.
"""

import asyncio
import random
import statistics

import production
import rigs

from mulligan.activities.control.outbox import SIGNAL_INTERVAL
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.messages import Ask, Drain
from mulligan.engine.scheduling.shape import Shape
from mulligan.workflows.common import MOST_EVENTS

JOBS, BATCH, RENEWALS = 50_000, 2_000, 5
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


def first_with(events, kind):
    return next(each for each in events if each.HasField(f"{kind}_event_attributes"))


def begins_saving(event):
    """A task that tried, and failed, leaves no marker."""
    is_saved = (
        names.WRITE_PART_ACTIVITY.encode() in event.marker_recorded_event_attributes.SerializeToString()
    )
    return is_saved or event.HasField("workflow_task_failed_event_attributes")


async def stall(client, old, new):
    """From the start of the task that begins to save, to the end of the one that has loaded and placed."""
    before, after = (await events_of(client, old))[-300:], await events_of(client, new)
    began = first_with(before[list(map(begins_saving, before)).index(True) :: -1], "workflow_task_started")
    last_read = max(
        each.event_id
        for each in after
        if each.activity_task_scheduled_event_attributes.activity_type.name == names.READ_PART_ACTIVITY
    )
    read = first_with(after[last_read:], "activity_task_completed")
    loaded = first_with(after[read.event_id :], "workflow_task_completed")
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
                new = (run := await rpc.describe(client, POOL)).run_id
                # Towards the end, signals come as from two busy workers.
                await asyncio.sleep(SIGNAL_INTERVAL / 2 if run.history_length > MOST_EVENTS * 0.95 else 0.02)
            assert sum(each.waiting for each in await rigs.until(pool.job_sets)) == JOBS
            stalls.append(await stall(client, old, new))
        return {"stallSeconds": statistics.median(stalls), "longestStallSeconds": max(stalls)}
