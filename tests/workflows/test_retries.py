"""The real workflows on the time-skipping server."""

import asyncio
import logging

import pytest
from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError

from mulligan.activities.control.pool import PoolActivities, ProbeCall
from mulligan.activities.temporal import rpc
from mulligan.client import Job
from mulligan.engine.job.state import State
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.histories import activities_in
from support.specs import GI, MI, load

NODES = (
    "{kind: Node, name: a, resources: {cpu: 8, memory: 1Gi}}\n---\n{kind: "
    "Node, name: b, resources: {cpu: 9, memory: 1Gi}}"
)
JOB = "{command: x, resources: {memory: 64Mi}}"
ONE_JOB = f"jobs: [{JOB}]"


def growing(avoid=False):
    mutate = f"{{resources: {{memory: {{factor: 2}}}}, affinity: {{avoidSameNode: {avoid}}}}}"
    return f"{{kind: RetryPolicy, name: default, retryLimit: 9, rules: [{{action: Retry, onCategory: oom, mutate: {mutate}}}]}}"


def hungry(request):
    return Behaviour(needs_memory=100 * MI)


async def test_hours_of_growing_delay_pass_without_holding_capacity():
    policy = (
        "{kind: RetryPolicy, name: default, retryLimit: 3, defaultAction: Retry, "
        "backoff: {initialDelay: 1h, maxDelay: 3h, jitter: 0}}"
    )
    async with scripted_pool(lambda request: Behaviour(exit_code=75)) as fleet:
        [job] = await fleet.load(load(NODES, policy, ONE_JOB))
        await fleet.until(
            lambda: fleet.record(job), lambda record: record.attempts and record.attempts[0].decision
        )
        assert [each.jobs for each in await fleet.pool.nodes()] == [0, 0]
        [record] = await fleet.finish([job], step=600)
        assert (await rpc.describe(fleet.client, job)).status == WorkflowExecutionStatus.FAILED
    assert [each.delay_seconds for each in record.attempts] == [3600, 7200, 10800, None]
    for before, after in zip(record.attempts, record.attempts[1:], strict=False):
        assert (after.started_at - before.finished_at).total_seconds() >= before.delay_seconds
    assert record.reason == "fail_policy_limit"


@pytest.mark.parametrize(("avoid", "probes"), [(False, 1), (True, 2)])
async def test_three_failures_of_one_round_make_one_probe_call_a_gate(avoid, probes):
    async with scripted_pool(hungry) as fleet:
        # A first round starts the interval, in which the three failures gather.
        await fleet.finish(
            await fleet.load(load(NODES, "{kind: Settings, roundInterval: 10m}", growing(avoid), ONE_JOB))
        )
        jobs = await fleet.load(load(f"jobs: [{JOB}, {JOB}, {JOB}]"))
        for job in jobs:
            await fleet.until(lambda job=job: fleet.record(job), lambda record: record.state is State.BACKOFF)
        await fleet.until(fleet.pool.nodes, lambda nodes: not any(each.jobs for each in nodes))
        records = await fleet.finish(jobs, step=60)
        [round_id] = {record.attempts[0].round for record in records}
        assert await activities_in(fleet.client, round_id) == ["probe"] * probes
        summary = await fleet.pool.round(round_id)
    assert (summary.failures, summary.probe_calls) == (3, probes)
    assert {(record.state, record.attempts[1].node) for record in records} == {
        ("Succeeded", "b" if avoid else "a")
    }


class BrokenProbe(PoolActivities):
    @activity.defn
    async def probe(self, call: ProbeCall):
        raise ApplicationError("no answer")

    @activity.defn
    async def probe_unplaced(self, call: ProbeCall):
        return await PoolActivities.probe(self, call)


async def test_a_job_that_could_not_be_probed_keeps_its_retry_until_it_proves_unschedulable():
    async with scripted_pool(lambda request: Behaviour(needs_memory=9 * GI), BrokenProbe) as fleet:
        [record] = await fleet.finish(
            await fleet.load(load(NODES, growing(), "jobs: [{command: x, resources: {memory: 1Gi}}]"))
        )
        assert await activities_in(fleet.client, record.attempts[0].round) == ["probe"] * 3
    assert (record.attempts[0].decision, record.reason) == ("retry", "unschedulable")
    assert "needs 1 cpu, 2Gi memory, but the most on a suitable node is 1Gi memory" in record.message


class CancelledRound(PoolActivities):
    @activity.defn
    async def probe(self, call: ProbeCall):
        await self._client.get_workflow_handle(activity.info().workflow_id).cancel()
        while True:
            activity.heartbeat()
            await asyncio.sleep(0.05)


async def test_a_failure_that_comes_back_without_a_plan_is_planned_alone(caplog):
    async with scripted_pool(hungry, CancelledRound) as fleet:
        with caplog.at_level(logging.WARNING):
            [record] = await fleet.finish(await fleet.load(load(NODES, growing(), ONE_JOB)))
    assert [(each.memory_bytes, each.round) for each in record.attempts] == [
        (64 * MI, None),
        (128 * MI, None),
    ]
    assert f"no plan for job {record.id}" in caplog.text


async def test_a_job_on_a_lost_node_is_retried_elsewhere_but_only_after_the_lease(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    await mulligan_fleet.add_node("b")
    mulligan_fleet.script(takes="2h")
    await mulligan_fleet.lose_node("a", after="1h")
    record = await mulligan_fleet.run(Job("x"))
    first, second = record.attempts
    assert (first.subcategory, first.decision, second.node, record.state) == (
        "lease-expired",
        "retry",
        "b",
        "Succeeded",
    )
    assert (second.started_at - first.started_at).total_seconds() == pytest.approx(3600 + 600, abs=30)


@pytest.mark.parametrize("state", [State.QUEUED, State.RUNNING, State.BACKOFF])
async def test_a_job_can_be_cancelled_in_any_state(state):
    policy = (
        "{kind: RetryPolicy, name: default, retryLimit: 1, defaultAction: Retry, backoff: {initialDelay: 1h}}"
    )
    behaviour = Behaviour(ending=None) if state is State.RUNNING else Behaviour(exit_code=1)
    async with scripted_pool(lambda request: behaviour) as fleet:
        [job] = await fleet.load(load("" if state is State.QUEUED else NODES, policy, ONE_JOB))
        await fleet.until(lambda: fleet.record(job), lambda record: record.state is state)
        await fleet.jobs.cancel([job])
        [record] = await fleet.finish([job])
        assert (await rpc.describe(fleet.client, job)).status == WorkflowExecutionStatus.CANCELED
        assert await fleet.pool.job_sets() == []
    assert (record.state, len(record.attempts)) == ("Cancelled", state is not State.QUEUED)
