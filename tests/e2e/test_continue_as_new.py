"""Continue-as-new on the real server, which refuses it while a signal is buffered."""

import asyncio

import pytest
from temporalio import activity

from mulligan.activities.control.pool import PoolActivities
from mulligan.activities.control.registry import control_activities
from mulligan.activities.temporal import rpc
from mulligan.client.internal.connection import connect_to, register_attributes
from mulligan.client.internal.jobs import JobClient
from mulligan.client.internal.pool import PoolClient
from mulligan.client.internal.submitter import prepare, submit
from mulligan.engine import names
from mulligan.engine.pool.machine import MOST_WAITING
from mulligan.engine.pool.messages import Ask, Delivery, NodeUpdate, Receipt
from mulligan.testing._scripted_nodes import Behaviour, ScriptedNodes
from mulligan.worker.control_worker import control_workers, running
from mulligan.workflows import common
from support.histories import run_id_of
from support.server import bare_server
from support.specs import MI, load, node, shape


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
        await rpc.tell_pool(client, "flood", [NodeUpdate(sequence=1, state="up", spec=node("a", cpu=12))])
        jobs = JobClient(pool)
        bundle = load(
            "jobs: [{command: x, resources: {memory: 64Mi}, array: 60, maxParallel: 25}, {command: x, resources: {memory: 64Mi}}]"
        )
        submissions = prepare("flood", bundle.jobs)
        await submit(pool, submissions)
        array, single = [await jobs.wait(each.id) for each in submissions]
        assert [each.used for each in await pool.nodes()] == [{"cpu": "0", "memory": "0"}]
    assert (array.succeeded, [each.memory_bytes // MI for each in single.attempts]) == (
        60,
        [64, 128, 256, 512, 1024, 2048],
    )
    assert len({request.id for request in attempts.requests}) == len(attempts.requests) == 60 * 2 + 6
    for workflow_id in (names.pool_id("flood"), array.id, single.id):
        assert await has_continued(client, workflow_id)


class NoJobs(PoolActivities):
    """The asks have no workflows behind them, so answers are collected here."""

    def __init__(self, client):
        super().__init__(client)
        self.answers = asyncio.Queue()

    @activity.defn
    async def deliver(self, delivery: Delivery) -> Receipt:
        for answer in delivery.answers:
            self.answers.put_nowait(answer)
        return Receipt()


async def test_a_pool_holds_fifty_thousand_waiting_jobs_through_continue_as_new(client, monkeypatch):
    monkeypatch.setattr(common, "MOST_EVENTS", 300)
    pool, effects = PoolClient(client, "full"), NoJobs(client)

    def ask(number):
        return Ask(
            job=f"job-{number * 7919 % 10**9:x}",
            sequence=1,
            attempt=1,
            queue="default",
            job_set=f"s{number % 5}",
            shape=shape(memory=(1 + number % 50) * MI),
            priority=0,
            age=number,
        )

    async with running(control_workers(client, "full", control_activities(client, effects))):
        await rpc.tell_pool(client, "full", [NodeUpdate(sequence=1, state="away", spec=node("a", cpu=1))])
        for first in range(0, MOST_WAITING, 1000):
            await rpc.tell_pool(client, "full", map(ask, range(first, first + 1000)))
            await pool.nodes()
        before = await run_id_of(client, names.pool_id("full"))
        while await run_id_of(client, names.pool_id("full")) == before:
            await rpc.tell_pool(client, "full", [ask(0)])
            await pool.nodes()
        await rpc.tell_pool(client, "full", [ask(MOST_WAITING)])
        assert (await effects.answers.get()).kind == "full"
        assert [each.waiting for each in await pool.job_sets()] == [10_000] * 5
        await rpc.tell_pool(client, "full", [NodeUpdate(sequence=2, state="up", spec=node("a", cpu=1))])
        grant = await effects.answers.get()
    assert (grant.kind, grant.job) == ("grant", ask(0).job)
