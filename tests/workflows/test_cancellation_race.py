"""A cancellation that meets the pool's plan."""

import asyncio

from temporalio import activity

from mulligan.activities.control.pool import PoolActivities, PostRequest
from mulligan.engine import names
from mulligan.engine.pool.messages import Delivery, Grant, Idle, Planned, Receipt
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.specs import load

NODE = "{kind: Node, name: a, resources: {cpu: 2, memory: 8Gi}}"


async def test_a_job_ends_as_it_told_its_array_though_its_plan_comes_as_it_closes():
    is_planned, is_closing, is_delivered = asyncio.Event(), asyncio.Event(), asyncio.Event()

    class LatePlan(PoolActivities):
        @activity.defn(name=names.DELIVER_ACTIVITY)
        async def deliver(self, delivery: Delivery) -> Receipt:
            if not any(isinstance(each, Planned) for each in delivery.answers):
                return await super().deliver(delivery)
            is_planned.set()
            await is_closing.wait()
            receipt = await super().deliver(delivery)
            is_delivered.set()
            return receipt

        @activity.defn(name=names.POST_ACTIVITY)
        async def post(self, request: PostRequest) -> Grant | None:
            if isinstance(request.message, Idle) and is_planned.is_set():
                is_closing.set()
                await is_delivered.wait()
            return await super().post(request)

    async with scripted_pool(lambda _: Behaviour(exit_code=1), LatePlan) as fleet:
        [array] = await fleet.load(load(NODE, "jobs: [{command: x, array: 1}]"))
        await is_planned.wait()
        await fleet.jobs.cancel([f"{array}.0"])
        job, counts = await fleet.jobs.wait(f"{array}.0"), await fleet.jobs.wait(array)
    assert (job.state == "Failed", job.state == "Cancelled") == (counts.failed, counts.cancelled)
