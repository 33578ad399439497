"""A time limit that is changed, and the nodes that a job names."""

import pytest

from mulligan.client import InputError, Job


@pytest.fixture
async def fleet(mulligan_fleet):
    for name in "abc":
        await mulligan_fleet.add_node(name)
    mulligan_fleet.script(takes="3h")
    return mulligan_fleet


@pytest.mark.parametrize(("limit", "category", "hours"), [("4h", None, 3), ("1h", "timeout", 1)])
async def test_a_running_attempt_keeps_to_its_new_time_limit(fleet, limit, category, hours):
    job = await fleet.client.submit(Job("x", time_limit="2h", replicas=2))
    await fleet.skip("30m")
    assert await fleet.client.set_time_limit(job, limit)
    [attempt] = (await fleet.wait(job)).attempts
    assert (attempt.category, attempt.time_limit_seconds) == (category, int(limit[0]) * 3600)
    assert abs((attempt.finished_at - attempt.started_at).total_seconds() - hours * 3600) < 10
    assert not await fleet.client.set_time_limit(job, limit)


async def test_an_arrays_new_time_limit_reaches_its_running_jobs_and_those_to_come(fleet):
    array = await fleet.client.submit(Job("x", time_limit="2h", array=3, max_parallel=2))
    await fleet.skip("30m")
    await fleet.client.set_time_limit(array, "4h")
    assert (await fleet.wait(array)).succeeded == 3
    with pytest.raises(InputError, match="timeLimit"):
        await fleet.client.set_time_limit(array, "soon")


async def test_a_gang_keeps_to_its_nodes_with_one_replica_on_each(fleet):
    for job in (
        Job("x", replicas=2, one_per_node=True, exclude_nodes=["a"]),
        Job("x", replicas=2, one_per_node=True, nodes=["b", "c"]),
    ):
        [attempt] = (await fleet.run(job)).attempts
        assert sorted(each.node for each in attempt.replicas) == ["b", "c"]
    record = await fleet.run(Job("x", replicas=3, one_per_node=True, exclude_nodes=["a"]))
    assert record.reason == "unschedulable" and "together hold only 2" in record.message
