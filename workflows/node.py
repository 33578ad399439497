"""One stay of a node in its pool. It ends when the agent leaves or falls silent."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError

from mulligan.engine import names
from mulligan.engine.job.lease import silence_limit
from mulligan.engine.pool.messages import NodeNews, Stay
from mulligan.workflows.common import NO_LIMIT, ONCE, heeding_cancellation, post


@workflow.defn(name=names.NODE_WORKFLOW)
class NodeWorkflow:
    @workflow.run
    async def run(self, stay: Stay) -> None:
        # Only the agent can end a stay. Were the pool not told, it would trust the node for ever.
        staying = asyncio.create_task(self._stay(stay))
        await heeding_cancellation(lambda: staying, lambda: None)

    async def _stay(self, stay: Stay) -> None:
        joined = int(workflow.time() * 1000)
        news = NodeNews(sequence=joined, state="up", spec=stay.spec, address=stay.address, agent=stay.agent)
        await post(stay.pool, news)
        silence = timedelta(seconds=silence_limit(stay.node_lost_after))
        with suppress(ActivityError):
            await workflow.execute_activity(
                names.KEEP_ALIVE_ACTIVITY,
                stay,
                task_queue=names.node_task_queue(stay.pool, stay.spec.name),
                schedule_to_start_timeout=silence,
                heartbeat_timeout=silence,
                start_to_close_timeout=NO_LIMIT,
                retry_policy=ONCE,
            )
        await post(stay.pool, news.but(sequence=joined + 1, state="away"))
