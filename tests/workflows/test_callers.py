"""Jobs started by a team's workflow, or by a program in another language."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue
from temporalio.worker import Replayer, Worker

from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client import InputError, Job, JobFailedError, JobRecord, MulliganPlugin
from mulligan.engine import names
from mulligan.workflows import run_job


@workflow.defn(sandboxed=False)
class Caller:
    @workflow.run
    async def run(self, fields: dict, seconds: float | None = None):
        try:
            record = await asyncio.wait_for(run_job(Job("x", **fields), pool="any"), seconds)
        except JobFailedError as error:
            return [error.record.state, error.record.reason, len(error.record.attempts)]
        except InputError as error:
            return str(error)
        except TimeoutError:
            return "gave up"
        return [
            record.state,
            record.result,
            record.submitted_by.partition(", ")[2] == f"in workflow {workflow.info().workflow_id}",
        ]


@workflow.defn(sandboxed=False)
class Careless:
    @workflow.run
    async def run(self, name: str) -> JobRecord:
        return await run_job(Job("x", name=name))


@workflow.defn(sandboxed=False)
class FailedId:
    @workflow.run
    async def run(self, keep_running_offline: bool | None) -> str:
        try:
            return await run_job(Job("x", keep_running_offline=keep_running_offline))
        except JobFailedError as error:
            return error.record.id


@pytest.fixture
async def fleet(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    return mulligan_fleet


async def children_of(handle):
    events = (await handle.fetch_history()).events
    return [
        job
        for event in events
        if (job := event.child_workflow_execution_started_event_attributes.workflow_execution.workflow_id)
    ]


async def test_run_job_returns_the_record_or_raises_an_error_that_says_why(fleet):
    fleet.script("good", needs="1Gi", result={"loss": 0.5})
    fleet.script("bad", exits=[1])
    fleet.script("long", takes="1d")

    async def outcome(*arguments):
        return await fleet.run_workflow(Caller.run, *arguments, workflows=[Caller])

    assert await outcome({"name": "good"}, None) == ["Succeeded", {"loss": 0.5}, True]
    assert await outcome({"name": "bad"}, None) == ["Failed", "fail_default", 1]
    assert await outcome({"name": "bad", "array": 2}, None) == ["Failed", None, 0]
    assert "no queue 'nowhere'" in await outcome({"queue": "nowhere"}, None)
    assert "512Mi" in await outcome({"memory": "512m"}, None)
    assert "Await the other jobs" in await outcome({"after": ["good"]}, None)
    assert await outcome({"name": "long"}, 60) == "gave up"
    assert (await fleet.run(Job("x", cpu=8), within="1m")).state == "Succeeded"


@pytest.mark.parametrize("target", ["parent", "job"])
async def test_a_cancellation_stops_the_job_and_reaches_the_parent(fleet, target):
    fleet.script(takes="1d")
    theirs = fleet.client.temporal
    temporal = TemporalClient(theirs.service_client, namespace=theirs.namespace, plugins=[MulliganPlugin()])
    async with Worker(temporal, task_queue="team", workflows=[Careless]):
        parent = await temporal.start_workflow(Careless.run, "long", id="parent", task_queue="team")
        await fleet.skip("1h")
        [job] = await children_of(parent)
        await (parent if target == "parent" else temporal.get_workflow_handle(job)).cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await parent.result()
    record = await fleet.client.get(job)
    assert (record.state, record.attempts[0].exit_code) == ("Cancelled", 143)
    assert getattr(failure.value.cause, "type", "cancelled") == (
        "cancelled" if target == "parent" else "JobFailedError"
    )
    await Replayer(workflows=[Careless], plugins=[MulliganPlugin()]).replay_workflow(
        await parent.fetch_history()
    )


async def test_json_input_runs_and_bad_input_fails_the_workflow_at_once(fleet):
    async def start(*arguments, kind="JobWorkflow"):
        return await fleet.client.temporal.execute_workflow(
            kind, args=arguments, id="j", task_queue=names.job_task_queue("default")
        )

    spec = {"command": "x"}
    for arguments, said in [
        ((), "one JSON object"),
        (("echo",), "one JSON object"),
        (({"spec": spec}, 1), "one JSON object"),
        ((spec,), "such as {"),
        ((RawValue(Payload(metadata={"encoding": b"binary/encrypted"})),), "Set MULLIGAN_CODEC"),
        ((RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{")),), "not plain JSON"),
        (({"spec": spec | {"resources": {"memory": "512m"}}},), "spec.resources.memory: '512m' means"),
        (({"spec": spec | {"timelimit": 1}},), "Did you mean 'timeLimit'"),
        (({"spec": spec | {"queue": "nowhere"}},), "spec.queue: there is no queue 'nowhere'"),
        (({"spec": spec | {"array": 2}},), "needs ArrayWorkflow"),
        (({"spec": spec | {"after": ["other"]}},), "names jobs of a file"),
        (({"spec": spec | {"schedule": "@daily"}},), "Temporal Schedule"),
        (({"spec": spec, "pool": "other"},), "not the task queue of pool other"),
    ]:
        with pytest.raises(WorkflowFailureError) as failure:
            await start(*arguments)
        assert (failure.value.cause.type, said in failure.value.cause.message) == ("InvalidJob", True), (
            failure.value.cause
        )
    record = await start({"spec": spec})
    assert (record["state"], record["submittedBy"]) == ("Succeeded", fleet.client.temporal.identity)
    assert (await start({"spec": spec | {"array": 2}, "submittedBy": "billing"}, kind="ArrayWorkflow"))[
        "succeeded"
    ] == 2
    assert (await fleet.client.get("j.1")).submitted_by == "billing"
    with pytest.raises(WorkflowFailureError) as failure:
        await start({"spec": spec | {"array": 2}}, kind="ArrayWorkflow")
    assert "an earlier array had this workflow id" in failure.value.cause.message


@pytest.mark.parametrize("way", ["submit", "run_job", "plain", "plain array"])
async def test_a_queues_default_holds_however_a_job_is_started_unless_the_job_says_otherwise(fleet, way):
    await fleet.apply({"kind": "Queue", "name": "default", "keepRunningOffline": True})
    fleet.script(exits=[1])
    temporal = fleet.client.temporal
    for own in (None, False):
        job_id, job = f"own-{own}", Job("x", keep_running_offline=own)
        if way == "submit":
            job_id = (await fleet.wait(await fleet.client.submit(job))).id
        elif way == "run_job":
            job_id = await fleet.run_workflow(FailedId.run, own, workflows=[FailedId])
        else:
            spec = {"command": "x", "keepRunningOffline": own} | ({"array": 1} if "array" in way else {})
            kind = names.ARRAY_WORKFLOW if "array" in way else names.JOB_WORKFLOW
            await temporal.start_workflow(
                kind, {"spec": spec}, id=job_id, task_queue=names.job_task_queue("default")
            )
            assert (await fleet.wait(job_id)).submitted_by == temporal.identity
            job_id += ".0" if "array" in way else ""
        assert (await envelope_of(temporal, job_id)).spec.keep_running_offline is (own is None)
        assert await fleet.client.retry(job_id) == [job_id]
        assert (await envelope_of(temporal, job_id)).spec.keep_running_offline is (own is None)
