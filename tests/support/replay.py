"""Replays stored histories, and compares what a pool now answers with what it answered then."""

import gzip
import json

from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import (
    Interceptor,
    Replayer,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from mulligan.engine import names
from mulligan.engine.pool.messages import Delivery
from mulligan.worker.control_worker import JOB_WORKFLOWS, POOL_WORKFLOWS, WEBHOOK_WORKFLOWS


async def save_histories(client, file, query=None):
    found = [
        {"id": history.workflow_id, "history": _without_hosts(history.to_json_dict())}
        async for history in client.list_workflows(query).map_histories()
    ]
    file.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


def _without_hosts(value):
    if isinstance(value, dict):
        return {
            key: _without_hosts(each) for key, each in value.items() if key not in ("identity", "stackTrace")
        }
    return list(map(_without_hosts, value)) if isinstance(value, list) else value


def histories_in(folder):
    recorded = (
        each
        for file in sorted(folder.glob("*.json.gz"))
        for each in json.loads(gzip.decompress(file.read_bytes()))
    )
    return [WorkflowHistory.from_json(each["id"], each["history"]) for each in recorded]


def start_of(history):
    return history.events[0].workflow_execution_started_event_attributes


def replayer(*interceptors):
    return Replayer(
        workflows=[*JOB_WORKFLOWS, *POOL_WORKFLOWS, *WEBHOOK_WORKFLOWS],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=pydantic_data_converter,
        interceptors=interceptors,
    )


def recorded_answers(history):
    scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
    deliveries = (
        each.input.payloads[0].data for each in scheduled if each.activity_type.name == names.DELIVER_ACTIVITY
    )
    return [answer for each in deliveries for answer in Delivery.model_validate_json(each).answers]


async def recomputed_answers(history):
    """Temporal compares no activity's input, so a replay alone would pass with any placement."""
    answers = []

    class Outbound(WorkflowOutboundInterceptor):
        def start_activity(self, input):
            if input.activity == names.DELIVER_ACTIVITY and workflow.unsafe.is_replaying():
                answers.extend(input.args[0].answers)
            return super().start_activity(input)

    class Inbound(WorkflowInboundInterceptor):
        def init(self, outbound):
            super().init(Outbound(outbound))

    class Recorder(Interceptor):
        def workflow_interceptor_class(self, input):
            return Inbound

    await replayer(Recorder()).replay_workflow(history, raise_on_replay_failure=False)
    return answers
