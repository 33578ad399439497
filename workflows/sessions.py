"""The workflows that agents start. A session ends when its agent leaves or falls silent."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from itertools import islice

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from mulligan.activities.control.pool import PoolActivities
from mulligan.engine import names
from mulligan.engine.attempt.lease import silence_limit
from mulligan.engine.pool.messages import ClusterSession, MemoryUse, NodeSession
from mulligan.workflows.common import (
    NO_LIMIT,
    ONCE,
    call,
    heeding_cancellation,
    history_is_long,
    post,
    warn_on_failure,
)

_ENDED_AT_ONCE = 500


async def _until_silent(
    session: NodeSession | ClusterSession, activity: str, name: str, *args: object
) -> None:
    """Call the agent, which heartbeats for as long as it wants to stay."""
    silence = timedelta(seconds=silence_limit(session.node_lost_after))
    with warn_on_failure(f"The agent of {name} fell silent", ActivityError):
        await workflow.execute_activity(
            activity,
            args=args,
            task_queue=names.node_task_queue(session.pool, name, session.agent),
            schedule_to_start_timeout=silence,
            heartbeat_timeout=silence,
            start_to_close_timeout=NO_LIMIT,
            retry_policy=ONCE,
        )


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
        """Wait until the pool has been told. A cluster's node gets no call of its own to show that."""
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
            await _until_silent(session, names.KEEP_ALIVE_ACTIVITY, session.spec.name, session)
        await post(session.pool, session.update(joined + 1, "away"))

    async def _follow_cluster(self, cluster_session: str) -> None:
        """Stay until the cluster's session says to leave. A signal fails if that has ended already."""
        cluster, info = workflow.get_external_workflow_handle(cluster_session), workflow.info()
        with suppress(ApplicationError):
            await cluster.signal(names.ADD_NODE_SIGNAL, args=[info.workflow_id, info.run_id])
            await workflow.wait_condition(lambda: self._must_leave)
            await cluster.signal(names.REMOVE_NODE_SIGNAL, args=[info.workflow_id, info.run_id])


@workflow.defn(name=names.CLUSTER_WORKFLOW)
class ClusterWorkflow:
    """A cluster's session. One heartbeat stands for all its nodes, whose sessions end with this one."""

    @workflow.init
    def __init__(self, session: ClusterSession) -> None:
        self._node_runs = dict(session.node_runs)
        self._has_ended = False

    @workflow.run
    async def run(self, session: ClusterSession) -> None:
        # Only the agent can end a session. Were its nodes not told, the pool would trust them for ever.
        served = asyncio.create_task(self._serve(session))
        await heeding_cancellation(lambda: served, lambda _: None)
        if not self._has_ended:
            workflow.continue_as_new(session.but(node_runs=self._node_runs))

    @workflow.signal(name=names.ADD_NODE_SIGNAL)
    def add_node(self, workflow_id: str, run_id: str) -> None:
        self._node_runs[workflow_id] = run_id

    @workflow.signal(name=names.REMOVE_NODE_SIGNAL)
    def remove_node(self, workflow_id: str, run_id: str) -> None:
        if self._node_runs.get(workflow_id) == run_id:
            del self._node_runs[workflow_id]

    async def _serve(self, session: ClusterSession) -> None:
        """Serve the session until it has ended, or its history has grown long."""
        alive = asyncio.create_task(_until_silent(session, names.KEEP_CLUSTER_ALIVE_ACTIVITY, session.agent))
        await workflow.wait_condition(lambda: alive.done() or history_is_long())
        if not alive.done():
            return
        alive.result()
        while runs := list(islice(self._node_runs.items(), _ENDED_AT_ONCE)):
            await call(PoolActivities.end_node_sessions, dict(runs))
            for run in runs:
                self.remove_node(*run)
        self._has_ended = True


@workflow.defn(name=names.MEMORY_USE_WORKFLOW)
class MemoryUseWorkflow:
    """Takes a node's report of its elastic attempts to the pool, in a batch with other messages."""

    @workflow.run
    async def run(self, pool: str, use: MemoryUse) -> None:
        await post(pool, use)
