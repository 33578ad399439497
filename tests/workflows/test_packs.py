"""Packed arrays."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.activities.temporal import rpc
from mulligan.client import InputError, Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.attempt.pack import auto_size, possible_firsts
from mulligan.engine.documents.pool_defaults import with_default_packs
from mulligan.engine.pool.messages import PackEstimate
from mulligan.engine.spec.job import JobSpec
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.specs import MI, load

NODE = "{kind: Node, name: a, resources: {cpu: 2, memory: 1Gi}}"


async def states(fleet, array, *indices):
    return [(await fleet.client.get(f"{array}.{index}")).state for index in indices]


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
    assert await states(mulligan_fleet, array, 1, 2, 3) == ["Succeeded", "Running", "Queued"]
    await PoolClient(mulligan_fleet.client.temporal, "default").drain(["a"])
    await mulligan_fleet.skip("150m")
    await mulligan_fleet.client.cancel(array)
    record = await mulligan_fleet.wait(array)
    indices = [await mulligan_fleet.client.get(f"{array}.{index}") for index in range(6)]
    assert (record.succeeded, record.cancelled) == (4, 8)
    assert ["".join(each.node for each in index.attempts) for index in indices] == list("aaabbb")
    # The drained one was waiting its turn as a job of its own.
    assert [index.index for index in indices if index.state == "Cancelled"] == [2, 5]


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
    assert await states(mulligan_fleet, array.id, 0, 1, 2) == ["Succeeded", "Failed", "Failed"]
    running = await mulligan_fleet.client.get(f"{array.id}.1")
    assert (array.failed, running.reason) == (2, "fail_fast")
    assert [(each.node, each.subcategory) for each in running.attempts] == [("a", "lease-expired")]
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


async def test_a_lost_pack_repeats_nothing_that_it_had_reported(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    await mulligan_fleet.add_node("b", cpu=2)
    mulligan_fleet.script(takes="1m")
    await mulligan_fleet.lose_node("a", after="170s")
    array = await mulligan_fleet.run(Job("x", array=4, pack=4))
    indices = await mulligan_fleet.client.results(array.id)
    assert array.succeeded == 4
    assert [each.attempts[0].node for each in indices] == ["a", "a", "a", "b"]
    assert [len(each.attempts) for each in indices] == [1, 1, 2, 1]


async def test_an_index_is_cancelled_alone_wherever_it_is(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    mulligan_fleet.script(takes="1m")
    client = mulligan_fleet.client
    array = await client.submit(Job("x", array=12, pack=4, max_parallel=2))
    await mulligan_fleet.skip("90s")
    # One has ended and one runs. The others wait in that pack, in the next, and for a pack of their own.
    chosen = 0, 1, 3, 5, 10
    assert [await client.cancel(f"{array}.{index}") for index in chosen] == [False, True, True, True, True]
    record = await mulligan_fleet.wait(array)
    indices = await client.results(array)
    cancelled = {each.index: len(each.attempts) for each in indices if each.state == "Cancelled"}
    assert (record.succeeded, record.cancelled, cancelled) == (8, 4, {1: 1, 3: 0, 5: 0, 10: 0})
    assert all(indices[index].cancelled_by for index in cancelled)


async def test_an_index_that_fails_is_retried_while_its_pack_goes_on(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script(
        takes="1m", exits=lambda env: int(env["MULLIGAN_INDEX"] + env["MULLIGAN_ATTEMPT"] == "01")
    )
    array = await mulligan_fleet.client.submit(Job("x", array=9, pack=9))
    await mulligan_fleet.skip("2m")
    assert await states(mulligan_fleet, array, 0, 8) == ["Failed", "Queued"]
    assert await mulligan_fleet.client.retry(f"{array}.0") == [f"{array}.0"]
    await mulligan_fleet.skip("2m")
    assert await states(mulligan_fleet, array, 0, 8) == ["Succeeded", "Queued"]
    assert (await mulligan_fleet.wait(array)).succeeded == 9


@pytest.mark.parametrize("runs", [False, True])
async def test_an_index_leaves_its_pack_for_a_priority_of_its_own(mulligan_fleet, runs):
    await mulligan_fleet.add_node("a", cpu=1)
    mulligan_fleet.script(takes="1m")
    client = mulligan_fleet.client
    if not runs:
        await client.submit(Job("x"))
    array = await client.submit(Job("x", array=4, pack=4))
    await mulligan_fleet.skip("5s")
    assert await client.reprioritize(f"{array}.3", -5)
    assert (await mulligan_fleet.wait(array)).succeeded == 4
    indices = await client.results(array)
    assert [(each.priority, len(each.attempts)) for each in indices] == [(0, 1)] * 3 + [(-5, 1)]


async def test_a_job_follows_one_index_of_a_pack(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script("many", takes="1m", exits=lambda env: int(env["MULLIGAN_INDEX"] == "1"))
    client = mulligan_fleet.client
    array = await client.submit(Job("x", name="many", array=6, pack=3, max_parallel=1))
    followers = await client.submit_many([Job("x", after=f"{array}.{index}") for index in (0, 1, 5)])
    ended = [await mulligan_fleet.wait(each) for each in followers]
    assert [each.state for each in ended] == ["Succeeded", "Cancelled", "Succeeded"]
    with pytest.raises(InputError, match="cannot wait for a pack"):
        await client.submit(Job("x", after=f"{array}.pack-0"))


async def test_an_array_follows_an_earlier_packed_one_index_by_index_and_at_once(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script("first", exits=lambda env: int(env["MULLIGAN_INDEX"] == "1"))
    client = mulligan_fleet.client
    first = await client.submit(Job("x", name="first", array=4, pack=2, not_before="3h"))
    second = await mulligan_fleet.run(Job("x", array=4, after_each=first))
    indices = await client.results(second.id)
    assert [each.state for each in indices] == ["Succeeded", "Cancelled", "Succeeded", "Succeeded"]
    waits = [each.attempts[0].started_at - second.submitted_at for each in indices if each.attempts]
    assert max(waits) < timedelta(hours=3, seconds=30)


async def test_a_long_index_holds_no_others_of_an_automatic_pack_up(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=2)
    mulligan_fleet.script(takes="0.1s")
    await mulligan_fleet.run(Job("x"))
    mulligan_fleet.script(takes="1h")
    array = await mulligan_fleet.client.submit(Job("x", array=4, pack="auto"))
    await mulligan_fleet.skip("1m")
    assert sorted(await states(mulligan_fleet, array, 0, 1, 2, 3)) == ["Queued"] * 2 + ["Running"] * 2
    assert (await mulligan_fleet.wait(array)).succeeded == 4


@pytest.mark.parametrize(
    ("fields", "pack"),
    [
        ({}, "auto"),
        ({"array": 499}, None),
        ({"pack": 1}, 1),
        ({"fail_fast": True}, None),
        ({"max_failures": 3}, None),
        ({"replicas": 2}, None),
        ({"numeric_id": True}, None),
        ({"image": "python"}, None),
        ({"after_each": ("other",)}, None),
        ({"name": "awaited"}, None),
    ],
)
def test_a_large_array_packs_unless_that_would_change_how_its_jobs_fare(fields, pack):
    follower = JobSpec(command="x", array=500, after_each=("awaited",))
    assert with_default_packs([JobSpec(command="x", **{"array": 500} | fields), follower])[0].pack == pack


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
