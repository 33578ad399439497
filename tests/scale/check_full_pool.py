"""A pool at its stated size, on the real server. Its jobs are only messages, with no workflows behind them."""

import asyncio
import random

import pytest

from chaos.cluster import patiently
from mulligan.activities.control.pool_runs import tell_or_start_pool
from mulligan.activities.control.registry import control_activities
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.engine import names
from mulligan.engine.pool.messages import Drain, Idle, Running
from mulligan.engine.scheduling.bookings import Placement
from mulligan.worker.control_worker import control_workers, running
from mulligan.workflows import common
from support.histories import run_id_of
from support.pools import NoJobs, ask_of, labelled_node
from support.specs import MI, shape

pytestmark = pytest.mark.timeout(1200)
NODES, JOBS, BATCH = 2_000, 50_000, 2_000
POOL = names.pool_id("default")


async def until_idle(client):
    """A signal during a run's last task would have it replayed, and under another limit than it ran with."""
    while True:
        run = (await rpc.describe(client, POOL)).raw_description
        if not (run.HasField("pending_workflow_task") or run.pending_activities):
            return
        await asyncio.sleep(0.05)


async def test_2000_labelled_nodes_with_50000_running_and_50000_waiting_jobs_last_through_continue_as_new(
    bare_address, monkeypatch
):
    draw, resources = random.Random(0), shape().resources
    ids = [f"train-{draw.randbytes(12).hex()}" for _ in range(2 * JOBS + 1)]
    messages = [
        *(labelled_node(draw, number) for number in range(NODES)),
        *(Running(job=ids[each], sequence=1, attempt=1, queue="default", job_set=f"s{each % 5}", resources=resources, placements=(Placement(f"node-{each % NODES:04}"),)) for each in range(JOBS)),
        *(ask_of(ids[each], each, job_set=f"s{each % 5}", shape=shape(memory=(1 + each % 50) * MI)) for each in range(JOBS, 2 * JOBS + 1)),
    ]  # fmt: skip
    await register_attributes(client := await connect_to({"target_host": bare_address}))
    pool, effects = PoolClient(client, "default"), NoJobs(client)
    async with running(control_workers(client, "default", control_activities(client, effects))):
        for first in [*range(0, NODES, 200), *range(NODES, len(messages), BATCH)]:
            await tell_or_start_pool(
                client, "default", messages[first : first + (200 if first < NODES else BATCH)]
            )
            await patiently(pool.queues)
        turned_away = await effects.answers.get()
        assert (turned_away.job, turned_away.kind) == (ids[-1], "full")

        first_run, before = (
            (await rpc.start_of(client, POOL)).first_execution_run_id,
            await run_id_of(client, POOL),
        )
        with monkeypatch.context() as patch:
            patch.setattr(common, "MOST_EVENTS", 50)
            while await run_id_of(client, POOL) == before:
                await tell_or_start_pool(client, "default", [Drain(node="none")])
                await until_idle(client)
        sets = await patiently(pool.job_sets)
        assert [(each.running, each.waiting) for each in sets] == [(10_000, 10_000)] * 5
        assert [(len(each.labels), each.jobs) for each in await pool.nodes()] == [(100, 25)] * NODES
        await tell_or_start_pool(client, "default", [Idle(job=ids[7], sequence=2, attempt=1)])
        grant = await effects.answers.get()
        assert (grant.job, grant.placements[0].node) == (ids[JOBS], "node-0007")
        assert (await rpc.start_of(client, POOL)).first_execution_run_id == first_run
