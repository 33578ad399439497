"""One session of a node in its pool. It ends when the agent leaves or falls silent."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from mulligan.engine import names
from mulligan.engine.attempt.lease import silence_limit
from mulligan.engine.pool.messages import NodeSession
from mulligan.workflows.common import NO_LIMIT, ONCE, heeding_cancellation, post, warn_on_failure


@workflow.defn(name=names.NODE_WORKFLOW)
class NodeWorkflow:
    def __init__(self) -> None:
        self._has_told_pool = self._must_leave = False

    @workflow.run
    async def run(self, session: NodeSession) -> None:
        # Only the agent can end a session. Were the pool not told, it would trust the node for ever.
        joined = asyncio.create_task(self._run_session(session))
        await heeding_cancellation(lambda: joined, lambda _: None)

    @workflow.update(name=names.UNTIL_JOINED_UPDATE)
    async def until_joined(self) -> None:
        """For a cluster's node, which gets no call of its own to show that."""
        await workflow.wait_condition(lambda: self._has_told_pool)

    @workflow.signal(name=names.LEAVE_SIGNAL)
    def leave(self) -> None:
        self._must_leave = True

    async def _run_session(self, session: NodeSession) -> None:
        joined = int(workflow.time() * 1000)
        await post(session.pool, session.update(joined, "up"))
        self._has_told_pool = True
        if session.cluster_session:
            await self._follow_cluster(session.cluster_session)
        else:
            await self._until_silent(session)
        await post(session.pool, session.update(joined + 1, "away"))

    async def _until_silent(self, session: NodeSession) -> None:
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

    async def _follow_cluster(self, cluster_session: str) -> None:
        """The cluster's session tells it to leave as it ends. A signal fails if that has happened already."""
        cluster, info = workflow.get_external_workflow_handle(cluster_session), workflow.info()
        with suppress(ApplicationError):
            await cluster.signal(names.ADD_NODE_SIGNAL, args=[info.workflow_id, info.run_id])
            await workflow.wait_condition(lambda: self._must_leave)
            await cluster.signal(names.REMOVE_NODE_SIGNAL, args=[info.workflow_id, info.run_id])
