"""Passes a client's query to a node. A client reaches a node only through Temporal."""

from datetime import timedelta
from typing import TypeVar

from temporalio import workflow

from mulligan.engine import names
from mulligan.engine.attempt.inside import InsideAnswer, InsideQuery
from mulligan.engine.attempt.node_queries import (
    ANSWER_SECONDS,
    PICK_UP_SECONDS,
    LogChunk,
    LogRequest,
    NodeFacts,
    NodeQuery,
)
from mulligan.workflows.common import ONCE

T = TypeVar("T")


async def _ask(activity: str, query: NodeQuery, answer_type: type[T]) -> T:
    answer: T = await workflow.execute_activity(
        activity,
        query,
        result_type=answer_type,
        task_queue=names.node_task_queue(query.pool, query.node, query.agent),
        schedule_to_start_timeout=timedelta(seconds=PICK_UP_SECONDS),
        start_to_close_timeout=timedelta(seconds=query.wait + ANSWER_SECONDS),
        retry_policy=ONCE,
    )
    return answer


@workflow.defn(name=names.LOG_WORKFLOW)
class LogWorkflow:
    @workflow.run
    async def run(self, request: LogRequest) -> LogChunk:
        return await _ask(names.READ_LOG_ACTIVITY, request, LogChunk)


@workflow.defn(name=names.INSIDE_WORKFLOW)
class InsideWorkflow:
    @workflow.run
    async def run(self, query: InsideQuery) -> InsideAnswer:
        return await _ask(names.LOOK_INSIDE_ACTIVITY, query, InsideAnswer)


@workflow.defn(name=names.CHECKUP_WORKFLOW)
class CheckupWorkflow:
    @workflow.run
    async def run(self, query: NodeQuery) -> NodeFacts:
        return await _ask(names.CHECK_NODE_ACTIVITY, query, NodeFacts)
