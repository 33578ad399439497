"""Asks a node how it is set up. A client reaches a node only through Temporal."""

from datetime import timedelta

from temporalio import workflow

from mulligan.engine import names
from mulligan.engine.attempt.node_checkup import CheckupRequest, NodeFacts
from mulligan.workflows.common import ONCE


@workflow.defn(name=names.CHECKUP_WORKFLOW)
class CheckupWorkflow:
    @workflow.run
    async def run(self, request: CheckupRequest) -> NodeFacts:
        facts: NodeFacts = await workflow.execute_activity(
            names.CHECK_NODE_ACTIVITY,
            request,
            result_type=NodeFacts,
            task_queue=names.node_task_queue(request.pool, request.node, request.agent),
            schedule_to_start_timeout=timedelta(seconds=10),
            start_to_close_timeout=timedelta(seconds=25),
            retry_policy=ONCE,
        )
        return facts
