"""One session of a cluster's agent. Its one heartbeat stands for all the cluster's nodes."""

import asyncio
from datetime import timedelta
from itertools import islice

from temporalio import workflow
from temporalio.exceptions import ActivityError

from mulligan.activities.control.pool import PoolActivities
from mulligan.engine import names
from mulligan.engine.attempt.lease import silence_limit
from mulligan.engine.pool.messages import ClusterSession
from mulligan.workflows.common import (
    NO_LIMIT,
    ONCE,
    call,
    heeding_cancellation,
    history_is_long,
    warn_on_failure,
)

_ENDED_AT_ONCE = 500


@workflow.defn(name=names.CLUSTER_WORKFLOW)
class ClusterWorkflow:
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
        """Until it has ended, or its history has grown long."""
        alive = asyncio.create_task(self._until_silent(session))
        await workflow.wait_condition(lambda: alive.done() or history_is_long())
        if not alive.done():
            return
        alive.result()
        while runs := list(islice(self._node_runs.items(), _ENDED_AT_ONCE)):
            await call(PoolActivities.end_node_sessions, dict(runs))
            for run in runs:
                self.remove_node(*run)
        self._has_ended = True

    async def _until_silent(self, session: ClusterSession) -> None:
        silence = timedelta(seconds=silence_limit(session.node_lost_after))
        with warn_on_failure("A cluster's agent fell silent", ActivityError):
            await workflow.execute_activity(
                names.KEEP_CLUSTER_ALIVE_ACTIVITY,
                task_queue=names.cluster_task_queue(session.pool, session.agent),
                schedule_to_start_timeout=silence,
                heartbeat_timeout=silence,
                start_to_close_timeout=NO_LIMIT,
                retry_policy=ONCE,
            )
