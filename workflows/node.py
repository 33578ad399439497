"""One session of a node in its pool. It ends when the agent leaves or falls silent."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError

from mulligan.engine import names
from mulligan.engine.job.lease import silence_limit
from mulligan.engine.pool.messages import NodeSession
from mulligan.workflows.common import NO_LIMIT, ONCE, heeding_cancellation, post, warn_on_failure


@workflow.defn(name=names.NODE_WORKFLOW)
class NodeWorkflow:
    @workflow.run
    async def run(self, session: NodeSession) -> None:
        # Only the agent can end a session. Were the pool not told, it would trust the node for ever.
        joined = asyncio.create_task(self._run_session(session))
        await heeding_cancellation(lambda: joined, lambda _: None)

    async def _run_session(self, session: NodeSession) -> None:
        joined = int(workflow.time() * 1000)
        await post(session.pool, session.update(joined, "up"))
        silence = timedelta(seconds=silence_limit(session.node_lost_after))
        with warn_on_failure(f"Node {session.spec.name} fell silent", ActivityError):
            await workflow.execute_activity(
                names.KEEP_ALIVE_ACTIVITY,
                session,
                task_queue=names.node_task_queue(session.pool, session.spec.name),
                schedule_to_start_timeout=silence,
                heartbeat_timeout=silence,
                start_to_close_timeout=NO_LIMIT,
                retry_policy=ONCE,
            )
        await post(session.pool, session.update(joined + 1, "away"))
