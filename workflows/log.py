"""Fetches a piece of a log. A client reaches a node only through Temporal."""

from datetime import timedelta

from temporalio import workflow

from mulligan.activities.node.logs import LONGEST_WAIT, LogChunk, LogRequest
from mulligan.engine import names
from mulligan.workflows.common import ONCE


@workflow.defn(name=names.LOG_WORKFLOW)
class LogWorkflow:
    @workflow.run
    async def run(self, request: LogRequest) -> LogChunk:
        chunk: LogChunk = await workflow.execute_activity(
            names.READ_LOG_ACTIVITY,
            request,
            result_type=LogChunk,
            task_queue=names.node_task_queue(request.pool, request.node, request.agent),
            schedule_to_start_timeout=timedelta(seconds=5),
            start_to_close_timeout=timedelta(seconds=LONGEST_WAIT + 10),
            retry_policy=ONCE,
        )
        return chunk
