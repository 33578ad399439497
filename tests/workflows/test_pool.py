"""The pool's shell, on the time-skipping server."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.exceptions import ApplicationError

from mulligan.activities.control.pool import PoolActivities, PostRequest, ProbeCall
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.pool.messages import Delivery, Grant, Receipt
from mulligan.engine.scheduling.fit import FitResult
from mulligan.engine.spec.config import Change, Removal
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from mulligan.workflows import common
from support.histories import run_id_of
from support.specs import MI, load

ONE_SLOT = "{kind: Node, name: a, resources: {cpu: 1, memory: 1Gi}}"
POOL = names.pool_id("default")


def jobs(count):
    return "jobs: [" + "{command: x, resources: {memory: 64Mi}}, " * count + "]"


class Echo(PoolActivities):
    """Sends everything twice, and each earlier message once more after it."""

    def __init__(self, client):
        super().__init__(client)
        self.earlier, self.earlier_answers = {}, ()

    @activity.defn
    async def post(self, request: PostRequest):
        request = request.but(awaits_grant=False)
        job = getattr(request.message, "job", None)
        for each in (request, request, self.earlier.get(job, request)):
            await super().post(each)
        self.earlier[job] = request

    @activity.defn
    async def deliver(self, delivery: Delivery) -> Receipt:
        receipt = await super().deliver(delivery)
        await super().deliver(Delivery(answers=delivery.answers + self.earlier_answers))
        self.earlier_answers = delivery.answers
        return receipt


async def test_messages_that_come_twice_or_late_change_no_outcome():
    async with scripted_pool(lambda request: Behaviour(needs_memory=200 * MI), Echo) as fleet:
        records = await fleet.finish(
            await fleet.load(load("{kind: Node, name: a, resources: {cpu: 3, memory: 1Gi}}", jobs(5)))
        )
        await fleet.until(fleet.pool.nodes, lambda nodes: set(nodes[0].used.values()) == {"0"})
    assert [[each.memory_bytes // MI for each in record.attempts] for record in records] == [
        [64, 128, 256]
    ] * 5
    assert len(fleet.nodes.requests) == 15


class Forgetful(PoolActivities):
    """Its first post fails just after the grant was handed to it."""

    lost = None

    @activity.defn
    async def post(self, request: PostRequest) -> Grant | None:
        if (grant := await super().post(request)) and not Forgetful.lost:
            Forgetful.lost = grant
            raise ApplicationError("the worker died")
        return grant


async def test_a_grant_that_is_handed_over_needs_no_signal_and_is_given_again_if_it_is_lost():
    async with scripted_pool(lambda request: Behaviour(), Forgetful) as fleet:
        # The first grant shows the worker that the pool is its own.
        await fleet.finish(await fleet.load(load(ONE_SLOT, jobs(1))))
        [record] = await fleet.finish(await fleet.load(load(jobs(1))))
        events = (await fleet.client.get_workflow_handle(record.id).fetch_history()).events
    assert (Forgetful.lost.job, len(record.attempts)) == (record.id, 1)
    assert not any(event.HasField("workflow_execution_signaled_event_attributes") for event in events)


async def test_a_terminated_job_holds_up_no_other():
    async with scripted_pool(lambda request: Behaviour()) as fleet:
        first, second = await fleet.load(load(jobs(2)))
        await fleet.until(fleet.pool.job_sets, lambda sets: sets and sets[0].waiting == 2)
        await fleet.client.get_workflow_handle(first).terminate()
        await fleet.load(load(ONE_SLOT))
        assert [record.state for record in await fleet.finish([second])] == ["Succeeded"]


async def test_the_configuration_outlasts_the_pool():
    async with scripted_pool(lambda request: Behaviour()) as fleet:
        await fleet.load(load("{kind: Queue, name: default, maxResources: {memory: 1Mi}}"))
        before = await run_id_of(fleet.client, POOL)
        await fleet.client.get_workflow_handle(POOL).terminate()
        [record] = await fleet.finish(await fleet.load(load(ONE_SLOT, jobs(1))))
        assert await run_id_of(fleet.client, POOL) != before
    assert "queue default is limited to 1Mi memory" in record.message


async def test_an_unsound_change_is_refused_whole():
    async with scripted_pool(lambda request: Behaviour()) as fleet:
        await fleet.load(load("{kind: RetryPolicy, name: p}", "{kind: Queue, name: q, retryPolicies: [p]}"))
        change = Change(
            queues=load("{kind: Queue, name: new}").change.queues,
            removals=(Removal(kind="policy", name="p"),),
        )
        with pytest.raises(InputError, match="in use by queue q"):
            await fleet.pool.change(change)
        config = await fleet.pool.config()
    assert (config.version, list(config.queues), list(config.policies)) == (1, ["q"], ["p"])


async def test_a_pool_with_a_long_history_places_jobs_while_its_last_round_runs(monkeypatch):
    is_probing, may_answer = asyncio.Event(), asyncio.Event()

    class SlowProbe(PoolActivities):
        @activity.defn
        async def probe(self, call: ProbeCall) -> list[FitResult | None]:
            is_probing.set()
            await may_answer.wait()
            return await super().probe(call)

    def grows_once(request):
        return Behaviour(needs_memory=100 * MI if request.spec.name == "grows" else 0)

    monkeypatch.setattr("mulligan.workflows.round._CALL_TIMEOUT", timedelta(minutes=2))
    async with scripted_pool(grows_once, SlowProbe) as fleet:
        grows = await fleet.load(
            load(ONE_SLOT, "jobs: [{name: grows, command: x, resources: {memory: 64Mi}}]")
        )
        await is_probing.wait()
        run = await fleet.client.get_workflow_handle(POOL).describe()
        monkeypatch.setattr(common, "MOST_EVENTS", run.history_length // 2)
        [other] = await fleet.finish(await fleet.load(load(jobs(1))))
        assert (other.state, (await fleet.record(grows[0])).state) == ("Succeeded", "Backoff")
        assert (await fleet.client.get_workflow_handle(POOL).describe()).run_id == run.run_id
        may_answer.set()
        [grown] = await fleet.finish(grows, step=1)
        assert [each.memory_bytes // MI for each in grown.attempts] == [64, 128]
        assert (await fleet.client.get_workflow_handle(POOL).describe()).run_id != run.run_id
