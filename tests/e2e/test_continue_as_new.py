"""Continue-as-new on the real server, which refuses it while a signal is buffered."""

import random

import pytest

from mulligan.activities.control.pool_runs import tell_or_start_pool
from mulligan.activities.control.registry import control_activities
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine import names
from mulligan.engine.pool.messages import Drain, Failed, NodeUpdate
from mulligan.engine.retry.plan import AttemptParams
from mulligan.testing._scripted_nodes import Behaviour, ScriptedNodes
from mulligan.worker.control_worker import control_workers, running
from mulligan.workflows import common
from support.failures import failed_attempt
from support.pools import NoJobs, ask_of, labelled_node
from support.server import bare_server
from support.specs import GI, MI, load, node, shape


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with bare_server(tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture
async def client(address):
    client = await connect_to({"target_host": address})
    await register_attributes(client)
    return client


async def has_continued(client, workflow_id):
    history = await client.get_workflow_handle(workflow_id).fetch_history()
    return bool(history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id)


async def test_under_a_flood_the_pool_an_array_and_a_job_continue_as_new_and_lose_nothing(
    client, monkeypatch
):
    monkeypatch.setattr(common, "MOST_EVENTS", 40)
    pool = PoolClient(client, "flood")
    attempts = ScriptedNodes(
        client, lambda request: Behaviour(needs_memory=(2000 if request.index is None else 100) * MI)
    )
    async with running(
        control_workers(client, "flood", [*control_activities(client), attempts.begin], [attempts])
    ):
        await tell_or_start_pool(
            client, "flood", [NodeUpdate(sequence=1, state="up", spec=node("a", cpu=12))]
        )
        jobs = JobClient(pool)
        bundle = load(
            "jobs: [{command: x, resources: {memory: 64Mi}, array: 60, maxParallel: 25}, {command: x, resources: {memory: 64Mi}}]"
        )
        submitter = Submitter(pool)
        await submitter.send(submissions := await submitter.prepare(bundle))
        array, single = [await jobs.wait(each.id) for each in submissions]
        assert [each.used for each in await pool.nodes()] == [{"cpu": "0", "memory": "0"}]
    assert (array.succeeded, [each.memory_bytes // MI for each in single.attempts]) == (
        60,
        [64, 128, 256, 512, 1024, 2048],
    )
    assert len({request.id for request in attempts.requests}) == len(attempts.requests) == 60 * 2 + 6
    for workflow_id in (names.pool_id("flood"), array.id, single.id):
        assert await has_continued(client, workflow_id)


async def test_a_pool_too_large_for_one_payload_continues_as_new_lists_its_nodes_and_answers_probes(
    client, monkeypatch
):
    monkeypatch.setattr(common, "MOST_EVENTS", 100)
    pool, effects, draw = PoolClient(client, "wide"), NoJobs(client), random.Random(0)
    nodes = [labelled_node(draw, number) for number in range(500)]
    label = dict([next(iter(nodes[-1].spec.labels.items()))])
    async with running(control_workers(client, "wide", control_activities(client, effects))):
        await tell_or_start_pool(client, "wide", nodes)
        await tell_or_start_pool(client, "wide", [ask_of(f"job-{each}", each, shape=shape(cpu=25, selector=label)) for each in range(3)])  # fmt: skip
        assert (await effects.answers.get()).job == "job-0"
        while not await has_continued(client, names.pool_id("wide")):
            await tell_or_start_pool(client, "wide", [Drain(node="none")])
            await pool.queues()
        assert [each.labels for each in await pool.nodes()] == [each.spec.labels for each in nodes]
        oom = failed_attempt("job-0", params=AttemptParams(shape=shape(memory=40 * GI, selector=label)))
        await tell_or_start_pool(
            client, "wide", [Failed(job="job-0", sequence=2 * 10**12, attempt=1, failed=oom)]
        )
        grant, planned = await effects.answers.get(), await effects.answers.get()
    assert (grant.job, grant.placements[0].node, planned.plan.params.shape.memory) == (
        "job-1",
        "node-0499",
        64 * GI,
    )
