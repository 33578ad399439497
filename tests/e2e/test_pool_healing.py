"""A pool whose run is broken is replaced, and keeps its jobs and what it has learned."""

import asyncio
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, ResetWorkflowExecutionRequest

from chaos.cluster import patiently
from mulligan.activities.temporal import rpc
from mulligan.client import Job
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError
from support.held_jobs import held, started
from support.histories import run_id_of
from support.pools import poison

POOL = names.pool_id("default")


async def reset_to_its_first_grant(temporal):
    events = (await temporal.get_workflow_handle(POOL).fetch_history()).events
    scheduled = (event.activity_task_scheduled_event_attributes for event in events)
    first = next(each for each in scheduled if each.activity_type.name == names.DELIVER_ACTIVITY)
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=POOL),
        workflow_task_finish_event_id=first.workflow_task_completed_event_id,
        request_id=str(uuid.uuid4()),
    )
    return (await temporal.workflow_service.reset_workflow_execution(request)).run_id


async def test_a_pool_that_is_reset_or_keeps_failing_is_replaced_and_the_cause_cannot_do_it_again(
    cluster, tmp_path
):
    client, temporal, log = cluster.client, cluster.temporal, cluster.components["worker-1"].output
    await client.run(Job("true", name="learned"))
    running = await client.submit(held(tmp_path, "pid", cpu=8))
    await started(tmp_path, "pid")
    waiting = await client.submit(Job("true"))

    async def is_whole_after(old_run):
        await patiently(lambda: run_id_of(temporal, POOL), lambda run: run != old_run)
        [queue] = await patiently(cluster.pool.queues, lambda queues: queues and queues[0].waiting)
        templates = [(each.template, each.successes) for each in await cluster.pool.templates()]
        return (queue.running, queue.waiting, templates) == (1, 1, [("learned", 1)])

    assert await is_whole_after(await reset_to_its_first_grant(temporal))
    failing = await run_id_of(temporal, POOL)
    await rpc.tell_pool(temporal, "default", [poison("bad")])
    assert await is_whole_after(failing)
    said = await asyncio.to_thread(log.read_text)
    assert "was reset. Replacing it." in said and "kept failing: KeyError: 'memory'" in said
    assert "refuses the ask message of job bad from now on" in said

    healed = await run_id_of(temporal, POOL)
    await rpc.tell_pool(temporal, "default", [poison("bad").but(job="bad-again", sequence=2)])
    (tmp_path / "go").touch()
    assert [len((await client.wait(job)).attempts) for job in (running, waiting)] == [1, 1]
    assert await run_id_of(temporal, POOL) == healed


async def test_a_pool_whose_run_is_deleted_is_started_again(cluster):
    temporal, log = cluster.temporal, cluster.components["worker-1"].output
    # The worker has seen a run once it has replaced one.
    await temporal.get_workflow_handle(POOL).terminate()
    assert [node.name for node in await patiently(cluster.pool.nodes, lambda _: True)] == ["a"]
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=POOL)
        )
    )
    await patiently(lambda: asyncio.to_thread(log.read_text), lambda said: "has no run any more" in said)
    await patiently(cluster.pool.nodes, bool)


async def test_a_pool_that_has_ended_does_not_read_as_an_empty_one(cluster):
    cluster.components["worker-1"].close()
    await cluster.temporal.get_workflow_handle(POOL).terminate()
    with pytest.raises(UnavailableError, match="has ended, and no control worker has replaced it"):
        await cluster.pool.nodes()
