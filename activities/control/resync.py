"""Has the nodes and the jobs of a pool state themselves to its new run."""

from datetime import timedelta
from itertools import compress

from pydantic import ValidationError
from temporalio import activity
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.tasks import background, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.heartbeat import keep_heartbeating
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.job.state import State
from mulligan.engine.model import moment, timestamp
from mulligan.engine.pool.messages import NodeSession, NodeUpdate, ResyncRequest

# The time for one job to state itself. A job that is later still finds its node guarding the room.
_ANSWER_TIMEOUT = timedelta(seconds=10)
_NODES_AT_ONCE = 200


class ResyncActivities:
    def __init__(self, client: Client) -> None:
        self._client = client

    @activity.defn(name=names.RECALL_FLEET_ACTIVITY)
    async def recall_fleet(self, resync: ResyncRequest) -> bool:
        """Have the nodes and running jobs state themselves. Return False if the server cannot list."""
        async with background(keep_heartbeating()):
            try:
                await self._recall_nodes(resync)
            except RPCError as error:
                if error.status == RPCStatusCode.UNIMPLEMENTED:
                    return False
                raise
            listed = await self._open_jobs(resync, f"{search_attributes.STATE.name} = '{State.RUNNING}'")
            jobs = list(dict.fromkeys((*resync.lately_granted, *listed)))
            are_open = await rpc.signal_each(self._client, jobs, names.RESEND_SIGNAL)
            await rpc.heartbeating(compress(jobs, are_open), self._until_resent)
        return True

    @activity.defn(name=names.RECALL_JOBS_ACTIVITY)
    async def recall_jobs(self, resync: ResyncRequest) -> None:
        async with background(keep_heartbeating()):
            await rpc.signal_each(self._client, await self._open_jobs(resync), names.RESEND_SIGNAL)

    async def _until_resent(self, job: str) -> None:
        """Wait for a job's restatement. A query waits for the signal's task, and that for the message."""
        with logging_failures(f"Job {job} did not state itself in time", RPCError, WorkflowQueryFailedError):
            await self._client.get_workflow_handle(job).query(names.RECORD_QUERY, rpc_timeout=_ANSWER_TIMEOUT)

    async def _open_jobs(self, resync: ResyncRequest, *only: str) -> list[str]:
        older = f"StartTime <= '{timestamp(resync.began_at + timedelta(milliseconds=1))}'"
        return await self._ids(resync.pool, names.JOB_WORKFLOW, "ExecutionStatus = 'Running'", older, *only)

    async def _recall_nodes(self, resync: ResyncRequest) -> None:
        settings = (await read_config(self._client, resync.pool)).settings
        since = moment(resync.began_at.timestamp() - settings.forget_nodes_after)
        recent = f"(ExecutionStatus = 'Running' OR CloseTime >= '{timestamp(since)}')"
        sessions = await self._ids(resync.pool, names.NODE_WORKFLOW, recent)
        for first in range(0, len(sessions), _NODES_AT_ONCE):
            updates = await rpc.heartbeating(sessions[first : first + _NODES_AT_ONCE], self._update_of)
            await rpc.tell_pool(self._client, resync.pool, filter(None, updates))

    async def _update_of(self, session_id: str) -> NodeUpdate | None:
        """Rebuild a session's update, with a sequence number no higher than any that it sends itself."""
        if not (found := await rpc.describe(self._client, session_id)):
            return None
        arguments = await rpc.input_of(self._client, session_id, found.run_id)
        with logging_failures(f"Cannot read {session_id}", ValidationError, IndexError):
            session = NodeSession.model_validate_json(arguments[0])
            return session.update(
                int(found.start_time.timestamp() * 1000), "away" if found.close_time else "up"
            )
        return None

    async def _ids(self, pool: str, workflow_type: str, *clauses: str) -> list[str]:
        ours = f"WorkflowType = '{workflow_type}'", f"TaskQueue STARTS_WITH '{names.job_task_queue(pool)}'"
        listed = self._client.list_workflows(" AND ".join((*ours, *clauses)))
        # Some databases ignore case.
        return list(
            {found.id: None async for found in listed if found.task_queue in names.job_task_queues(pool)}
        )
