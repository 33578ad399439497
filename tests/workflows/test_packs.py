"""Packed arrays."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.activities.temporal import rpc
from mulligan.client import InputError, Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.attempt.pack import auto_size, possible_firsts
from mulligan.engine.pool.messages import PackEstimate
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.specs import MI, load

NODE = "{kind: Node, name: a, resources: {cpu: 2, memory: 1Gi}}"


async def test_an_index_that_fails_leaves_its_pack_with_its_first_attempt_counted():
    def script(request):
        return Behaviour(
            needs_memory=(100 if request.index == 2 else 10) * MI,
            exit_code=int(request.index == 5),
            result=str(request.index).encode(),
        )

    policy = "{kind: RetryPolicy, name: default, retryLimit: 1, defaultAction: Retry, rules: [{action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2}}}}]}"
    async with scripted_pool(script) as fleet:
        [array] = await fleet.finish(
            await fleet.load(
                load(NODE, policy, "jobs: [{command: x, resources: {memory: 64Mi}, array: 7, pack: 4}]")
            )
        )
        ids = [f"{array.id}.{index}" for index in range(7)]
        records = [await fleet.jobs.wait(job) for job in ids]
        assert [job for job in ids if await rpc.describe(fleet.client, job)] == [ids[2], ids[5]]
        [template] = await fleet.pool.templates(await fleet.now())
        with pytest.raises(InputError, match="is in a pack"):
            await fleet.jobs.find(ids[0])
        with pytest.raises(InputError, match="no job"):
            await fleet.record(f"{array.id}.7")
    assert (array.succeeded, array.failed, template.attempts, template.successes) == (6, 1, 9, 6)
    assert [(each.index, each.result) for each in records] == [
        (index, None if index == 5 else index) for index in range(7)
    ]
    assert [(each.category, each.memory_bytes // MI) for each in records[2].attempts] == [
        ("oom", 64),
        (None, 128),
    ]
    assert (records[5].reason, len(records[5].attempts)) == ("fail_policy_limit", 2)


async def test_a_drained_pack_goes_on_where_it_stopped_and_a_cancelled_one_keeps_what_it_did(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    await mulligan_fleet.add_node("b", cpu=2)
    mulligan_fleet.script(takes="1h")
    array = await mulligan_fleet.client.submit(Job("x", array=12, pack=6, max_parallel=1))
    await mulligan_fleet.skip("150m")
    assert (await mulligan_fleet.client.get(f"{array}.3")).state == "Running"
    await PoolClient(mulligan_fleet.client.temporal, "default").drain(["a"])
    await mulligan_fleet.skip("150m")
    await mulligan_fleet.client.cancel(array)
    record = await mulligan_fleet.wait(array)
    indices = [await mulligan_fleet.client.get(f"{array}.{index}") for index in range(6)]
    assert (record.succeeded, record.cancelled) == (4, 8)
    assert ["".join(each.node for each in index.attempts) or index.state for index in indices] == [
        "a",
        "a",
        "b",
        "b",
        "Cancelled",
        "Cancelled",
    ]


async def test_the_indices_of_a_pack_that_cannot_run_each_fail_for_their_own_reason(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    array = await mulligan_fleet.run(Job("x", memory="1Ti", array=3, pack=3))
    assert (array.failed, (await mulligan_fleet.client.get(f"{array.id}.2")).reason) == (3, "unschedulable")


async def test_with_fail_fast_no_index_of_a_lost_pack_runs_again(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    await mulligan_fleet.add_node("b", cpu=2)
    mulligan_fleet.script(takes="1h")
    await mulligan_fleet.lose_node("a", after="90m")
    array = await mulligan_fleet.run(Job("x", array=3, pack=3, fail_fast=True))
    first = await mulligan_fleet.client.get(f"{array.id}.0")
    assert (array.failed, first.reason) == (3, "fail_fast")
    assert [(each.node, each.subcategory) for each in first.attempts] == [("a", "lease-expired")]
    assert [request.node for request in mulligan_fleet._scripted.nodes.requests] == ["a"]


async def test_an_automatic_pack_lets_its_indices_go_once_they_prove_long(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script(takes="0.1s")
    await mulligan_fleet.run(Job("x"))
    mulligan_fleet.script(takes="11s")
    array = await mulligan_fleet.run(Job("x", array=6, pack="auto"))
    requests = mulligan_fleet._scripted.nodes.requests[1:]
    assert (array.succeeded, requests[0].pack.count) == (6, 6)
    assert sorted(request.index for request in requests[1:]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("takes", "size", "most_workflows"), [("0.1s", 300, 30), ("1m", 12, 12)])
async def test_auto_packs_short_jobs_and_never_long_ones(mulligan_fleet, takes, size, most_workflows):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script(takes=takes)
    array = await mulligan_fleet.run(Job("x", array=size, pack="auto"))
    requests = mulligan_fleet._scripted.nodes.requests
    assert (array.succeeded, any(request.pack for request in requests)) == (size, takes == "0.1s")
    assert len(requests) <= most_workflows
    assert (await mulligan_fleet.client.get(f"{array.id}.{size - 1}")).state == "Succeeded"


@given(st.floats(0, 20), st.integers(0, 500), st.integers(1, 3000))
def test_an_automatic_pack_can_be_found_from_any_of_its_indices_and_the_last_ones_are_short(
    seconds, slots, size
):
    first, counts = 0, []
    while first < size:
        counts.append(auto_size(PackEstimate(seconds=seconds, slots=slots), first, size - first))
        assert first in possible_firsts("auto", first + counts[-1] - 1)
        first += counts[-1]
    assert max(counts) * seconds <= 60 and (counts[-1] == 1 or counts[-1] * seconds <= 2)
