"""Jobs that wait for others."""

from itertools import pairwise

import pytest

from mulligan.client import Job
from mulligan.workflows import common


@pytest.fixture
async def fleet(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(takes="1h")
    return mulligan_fleet


async def test_each_stage_starts_when_the_one_before_has_succeeded(fleet):
    last, array, *first = await fleet.client.submit_many(
        [
            Job("x", name="last", after=["array"]),
            Job("x", name="array", array=2, after=["first"]),
            Job("x", name="first"),
            Job("x", name="first", cpu=8),
        ]
    )
    await fleet.skip("1m")
    waiting = await fleet.client.get(array)
    assert (waiting.state, waiting.started, waiting.message) == (
        "Queued",
        0,
        f"It runs after {first[0]}, {first[1]}.",
    )
    end = await fleet.wait(last)
    stages = [
        [(await fleet.client.get(job)).attempts[0] for job in jobs]
        for jobs in (first, [f"{array}.0", f"{array}.1"], [last])
    ]
    for before, after in pairwise(stages):
        assert 0 <= (after[0].started_at - max(each.finished_at for each in before)).total_seconds() < 10
    assert end.state == "Succeeded"


async def test_a_failure_cancels_all_that_wait_for_it_and_says_why(fleet):
    fleet.script("bad", exits=[1])
    bad, array, last, other = await fleet.client.submit_many(
        [
            Job("x", name="bad"),
            Job("x", name="array", array=3, after=["bad", "other"]),
            Job("x", after=["array"]),
            Job("x", name="other"),
        ]
    )
    records = [await fleet.wait(job) for job in (array, last, other)]
    assert [(each.state, each.reason, each.message) for each in records] == [
        ("Cancelled", "dependency_failed", f"It was to run after {bad}, which failed."),
        ("Cancelled", "dependency_failed", f"It was to run after {array}, which was cancelled."),
        ("Succeeded", None, None),
    ]
    assert (records[0].cancelled, records[1].attempts) == (3, ())


async def test_a_predecessor_that_cannot_tell_is_looked_up(fleet, monkeypatch):
    monkeypatch.setattr(common, "MOST_EVENTS", 30)
    earlier = Job("x", name="earlier", client_id="once")
    await fleet.client.submit(earlier)
    _, killed, *followers = await fleet.client.submit_many(
        [
            earlier,
            Job("x", name="killed"),
            Job("x", after=["earlier"]),
            Job("x", array=1, after=["earlier"]),
            Job("x", after=["killed"]),
        ]
    )
    await fleet.skip("10m")
    await fleet.client.temporal.get_workflow_handle(killed).terminate()
    assert [(await fleet.wait(job)).state for job in followers] == ["Succeeded", "Succeeded", "Cancelled"]


async def test_a_waiting_job_can_be_cancelled(fleet):
    _, *followers = await fleet.client.submit_many(
        [Job("x", name="first"), Job("x", after=["first"]), Job("x", array=2, after=["first"])]
    )
    await fleet.skip("1m")
    for job in followers:
        assert await fleet.client.cancel(job)
        record = await fleet.wait(job, within="1m")
        assert (record.state, record.reason) == ("Cancelled", None)


async def test_after_failure_follows_a_failure_and_not_a_success(fleet):
    fleet.script("bad", exits=[1])
    *_, rescue, needless = await fleet.client.submit_many(
        [
            Job("x", name="bad"),
            Job("x", name="good"),
            Job("x", after_failure=["bad"]),
            Job("x", after_failure=["good"]),
        ]
    )
    assert (await fleet.wait(rescue)).state == "Succeeded"
    record = await fleet.wait(needless)
    assert (record.state, record.reason, record.attempts) == ("Cancelled", "dependency_failed", ())


@pytest.mark.parametrize("together", [True, False])
async def test_after_each_starts_each_index_as_its_like_succeeds(fleet, together):
    fleet.script("first", takes="1h", exits=lambda env: int(env["MULLIGAN_INDEX"] == "1"))
    first = Job("x", name="first", array=4, max_parallel=1)
    if together:
        before, after = await fleet.client.submit_many([first, Job("x", array=5, after_each=["first"])])
    else:
        before = await fleet.client.submit(first)
        after = await fleet.client.submit(Job("x", array=5, after_each=[before]))
    await fleet.wait(after)
    firsts, seconds = await fleet.client.results(before), await fleet.client.results(after)
    # An index with no like waits for the whole array, which has failed.
    assert [each.state for each in seconds] == [
        "Succeeded",
        "Cancelled",
        "Succeeded",
        "Succeeded",
        "Cancelled",
    ]
    for index in (0, 2, 3):
        waited = seconds[index].attempts[0].started_at - firsts[index].attempts[0].finished_at
        assert 0 <= waited.total_seconds() < 10


@pytest.mark.parametrize("array", [None, 2])
async def test_a_job_waits_for_its_start_time_and_for_its_predecessors(fleet, array):
    _, late, early = await fleet.client.submit_many(
        [
            Job("x", name="first"),
            *(Job("x", after=["first"], not_before=each, array=array) for each in ("3h", "1m")),
        ]
    )
    await fleet.skip("90m")
    assert (await fleet.client.get(late)).waits_for == "time"
    for job, hours in ((late, 3), (early, 1)):
        submitted_at = (await fleet.wait(job)).submitted_at
        for each in await fleet.client.results(job):
            assert 0 <= (each.attempts[0].started_at - submitted_at).total_seconds() - hours * 3600 < 10


async def test_a_job_that_waits_for_its_start_time_can_be_cancelled(fleet):
    job = await fleet.client.submit(Job("x", not_before="2199-01-01T09:00+01:00"))
    assert (await fleet.client.why(job)).reasons[0].text == "It runs after 2199-01-01T08:00:00.000Z."
    await fleet.client.cancel(job)
    assert (await fleet.wait(job)).state == "Cancelled"
