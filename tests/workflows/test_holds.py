"""`maxFailures`, and what `retry` brings back of arrays."""

import pytest

from mulligan.client import Job
from mulligan.workflows import common


@pytest.fixture
async def fleet(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=1)
    mulligan_fleet.script(takes="10s")
    mulligan_fleet.script("bad", takes="10s", exits=[1, 1])
    return mulligan_fleet


async def attempts_of(fleet, array):
    return [len(each.attempts) for each in await fleet.client.results(array)]


@pytest.mark.parametrize("more", [{}, {"max_parallel": 3}, {"pack": 2}])
async def test_an_array_holds_the_rest_and_a_retry_runs_each_of_them_once(fleet, more):
    array, last = await fleet.client.submit_many(
        [Job("x", name="bad", array=8, max_failures=2, **more), Job("x", after=["bad"])]
    )
    held = await fleet.wait(array)
    assert (held.state, held.reason, held.failed + held.resumable) == ("Failed", "held", 8)
    assert 2 <= held.failed <= 4 and (await fleet.wait(last)).reason == "dependency_failed"
    before = await attempts_of(fleet, array)
    assert sum(before) <= 4

    fleet.script("bad", takes="10s")
    await fleet.client.retry(array)
    assert (await fleet.wait(last)).state == "Succeeded"
    assert ((done := await fleet.client.get(array)).succeeded, done.failed, done.cancelled) == (8, 0, 0)
    assert await attempts_of(fleet, array) == [each + 1 for each in before]


async def test_a_retry_that_mends_nothing_is_held_again_also_across_new_runs(fleet, monkeypatch):
    monkeypatch.setattr(common, "MOST_EVENTS", 15)
    array = await fleet.client.submit(Job("x", name="bad", array=9, max_failures=2, max_parallel=1))
    await fleet.wait(array)
    await fleet.client.retry(array)
    assert (await fleet.wait(array)).reason == "held"
    assert await attempts_of(fleet, array) == [2, 2] + [0] * 7


async def test_a_set_holds_the_rest_lets_a_running_job_finish_and_counts_anew_after_a_retry(fleet):
    jobs = [*[Job("x", name="bad")] * 2, *[Job("x", name="good")] * 3]
    ids = await fleet.client.submit_many(jobs, max_failures=2)
    ends = [await fleet.wait(each) for each in ids]
    assert [each.state for each in ends] == ["Failed", "Failed", "Succeeded", "Cancelled", "Cancelled"]
    assert ends[-1].message == "It was held after 2 failures, the maxFailures of its set."

    assert set(await fleet.client.retry(ids[0])) == {ids[0], *ids[3:]}
    assert [(await fleet.wait(each)).state for each in (ids[0], *ids[3:])] == ["Failed", *["Succeeded"] * 2]


async def test_an_array_that_is_cancelled_by_hand_is_not_brought_back(fleet):
    array = await fleet.client.submit(Job("x", name="bad", array=9, max_failures=5, max_parallel=1))
    await fleet.skip("15s")
    await fleet.client.cancel(array)
    assert (await fleet.wait(array)).resumable == 0
    assert await fleet.client.retry(array) == [f"{array}.0"]


async def test_jobs_that_wait_index_by_index_end_with_their_pipeline_and_come_back_with_it(fleet):
    bad, _, score, last = await fleet.client.submit_many(
        [
            Job("x", name="bad", outputs=["o"]),
            Job("x", name="fit", array=3, inputs=[{"from": "bad"}], outputs=["o"]),
            Job("x", name="score", array=3, inputs=[{"from": "fit"}], outputs=["o"]),
            Job("x", inputs=[{"from": "score"}]),
        ]
    )
    await fleet.skip("20s")
    assert (await fleet.client.get(last)).reason == "dependency_failed"
    fleet.script("bad", takes="10s")
    await fleet.client.retry(bad)
    assert (await fleet.wait(last)).state == "Succeeded"
    assert await attempts_of(fleet, score) == [1, 1, 1]
