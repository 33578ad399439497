"""Finds the nodes and jobs that a pool had before its workflow was terminated."""

import asyncio
import time

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.temporal import rpc, search_attributes
from mulligan.engine import names
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment, first_batch, moment, timestamp
from mulligan.engine.pool.messages import NodeSession, NodeUpdate

# For the last of the running jobs to answer. One that is later still finds its node guarding the room.
_ANSWER_SECONDS = 2.0
_NODES_A_SIGNAL = 500


class ResyncRequest(Model):
    pool: str
    # When the new pool began. It hears of later jobs unasked.
    began_at: Moment


class ResyncActivities:
    def __init__(self, client: Client) -> None:
        self._client = client

    @activity.defn(name=names.RECALL_FLEET_ACTIVITY)
    async def recall_fleet(self, resync: ResyncRequest) -> bool:
        """The nodes, and the jobs that hold room on them. False on a server that cannot list workflows."""
        try:
            await self._recall_nodes(resync.pool)
        except RPCError as error:
            if error.status == RPCStatusCode.UNIMPLEMENTED:
                return False
            raise
        if await self._recall_jobs(resync, f"{search_attributes.STATE.name} = '{State.RUNNING}'"):
            await asyncio.sleep(_ANSWER_SECONDS)
        return True

    @activity.defn(name=names.RECALL_JOBS_ACTIVITY)
    async def recall_jobs(self, resync: ResyncRequest) -> None:
        await self._recall_jobs(resync)

    async def _recall_jobs(self, resync: ResyncRequest, *only: str) -> int:
        older = f"StartTime <= '{timestamp(resync.began_at)}'"
        jobs = await self._ids(resync.pool, names.JOB_WORKFLOW, "ExecutionStatus = 'Running'", older, *only)
        return len(await rpc.signal_each(self._client, jobs, names.RESTATE_SIGNAL))

    async def _recall_nodes(self, pool: str) -> None:
        settings = (await rpc.read_config(self._client, pool)).settings
        since = moment(time.time() - settings.forget_nodes_after)
        recent = f"(ExecutionStatus = 'Running' OR CloseTime >= '{timestamp(since)}')"
        sessions = await self._ids(pool, names.NODE_WORKFLOW, recent)
        update = list(filter(None, await rpc.heartbeating(sessions, self._update_of)))
        while batch := first_batch(update, _NODES_A_SIGNAL):
            await rpc.tell_pool(self._client, pool, batch)
            del update[: len(batch)]

    async def _update_of(self, session_id: str) -> NodeUpdate | None:
        """Its sequence number is no higher than any that the session itself sends."""
        if not (found := await rpc.describe(self._client, session_id)):
            return None
        start = await rpc.start_of(self._client, session_id)
        [session] = await self._client.data_converter.decode(start.input.payloads, [NodeSession])
        return NodeUpdate(
            sequence=int(found.start_time.timestamp() * 1000),
            state="away" if found.close_time else "up",
            spec=session.spec,
            address=session.address,
            agent=session.agent,
        )

    async def _ids(self, pool: str, workflow_type: str, *clauses: str) -> list[str]:
        ours = f"WorkflowType = '{workflow_type}'", f"TaskQueue = '{names.job_task_queue(pool)}'"
        ids: dict[str, None] = {}
        async for found in self._client.list_workflows(" AND ".join((*ours, *clauses))):
            ids[found.id] = None
            activity.heartbeat()
        return list(ids)
