"""From a failed run to a finished one."""

import pytest

from mulligan.client import InputError, Job, JobFailedError
from mulligan.workflows import common


@pytest.fixture
async def fleet(mulligan_fleet):
    await mulligan_fleet.add_node("a", memory="3Gi")
    mulligan_fleet.script(takes="5s")
    return mulligan_fleet


def fails_once(variables):
    return int(variables["MULLIGAN_ATTEMPT"] == "1" and variables.get("MULLIGAN_INDEX", "1") == "1")


async def test_retry_brings_back_a_diamond_and_an_array_each_once_and_in_order(fleet):
    fleet.script(
        "left", takes="5s", exits=fails_once, stderr=lambda job: f"no input {job['MULLIGAN_INDEX']}\n"
    )
    fleet.script("right", takes="5s", exits=fails_once)
    left, right, array, beside, last, tidy = await fleet.client.submit_many(
        [
            Job("x", name="left", array=2),
            Job("x", name="right"),
            Job("x", name="array", array=2, after=["left"]),
            Job("x", name="beside", after=["left"]),
            Job("x", name="last", after=["array", "beside", "right"]),
            Job("x", name="tidy", after_any=["last"]),
        ]
    )
    assert (await fleet.wait(tidy)).state == "Succeeded"
    assert (await fleet.wait(f"{left}.1")).attempts[0].error == "no input 1"
    await fleet.wait(left)
    assert await fleet.client.retry(left, category="oom") == []
    assert set(await fleet.client.retry(left)) == {f"{left}.1", array, beside}
    assert await fleet.client.retry(right) == [right, last]
    assert (await fleet.wait(last)).state == "Succeeded"
    mended, *middle, end = [
        (await fleet.client.get(job)).attempts
        for job in (f"{left}.1", f"{array}.0", f"{array}.1", beside, last)
    ]
    assert all(
        mended[-1].finished_at <= once.started_at <= once.finished_at <= end[0].started_at
        for [once] in middle
    )
    assert len(end) == len((await fleet.client.get(tidy)).attempts) == 1
    assert await fleet.client.retry(left) == []


async def test_a_job_of_a_later_submission_is_told_at_once_and_brought_back(fleet, monkeypatch):
    monkeypatch.setattr(common, "MOST_EVENTS", 30)
    fleet.script("first", takes="2m", exits=[1])
    first = await fleet.client.submit(Job("x", name="first", cpu=8))
    second = await fleet.client.submit(Job("x", name="second", after=[first]))
    third = await fleet.client.submit(Job("x", name="third", after=[second]))
    # So that it has to carry its follower through continue-as-new.
    for priority in range(20):
        await fleet.client.reprioritize(second, priority)
        await fleet.skip(0.1)
    assert (await fleet.wait(third)).reason == "dependency_failed"
    assert await fleet.client.retry(first) == [first, second, third]
    before, after = [(await fleet.wait(job)).attempts[-1] for job in (first, second)]
    assert 0 <= (after.started_at - before.finished_at).total_seconds() < 10
    assert (await fleet.wait(third)).state == "Succeeded"
    with pytest.raises(InputError, match=r"afterAny: no job named 'first-x' .* and none has that id"):
        await fleet.client.submit(Job("x", after_any=["first-x"]))


async def test_retry_outgrows_what_failed_or_takes_what_it_is_given(fleet):
    await fleet.apply(
        {"kind": "RetryPolicy", "name": "never", "retryLimit": 0},
        {"kind": "Settings", "defaultPolicyName": "never", "omitErrorLines": True},
    )
    fleet.script("big", needs="2500Mi", stderr="private")
    fleet.script("slow", takes="50s")
    big, slow = await fleet.client.submit_many(
        [Job("x", name="big", memory="1Gi"), Job("x", name="slow", array=1, time_limit="10s")]
    )
    for options in ({}, {"time_limit": "1m", "memory": "100Mi"}):
        assert [(await fleet.wait(job)).state for job in (big, slow)] == ["Failed", "Failed"]
        await fleet.client.retry(big)
        await fleet.client.retry(slow, **options)
    assert [(each.memory_bytes >> 30, each.error) for each in (await fleet.wait(big)).attempts] == [
        (1, None),
        (2, None),
        (3, None),
    ]
    assert (await fleet.wait(slow)).state == "Succeeded"
    attempts = (await fleet.client.get(f"{slow}.0")).attempts
    assert [(each.time_limit_seconds, each.memory_bytes >> 20) for each in attempts] == [
        (10, 512),
        (20, 512),
        (60, 100),
    ]


async def test_the_error_of_a_job_or_an_array_names_its_causes(fleet):
    fleet.script(exits=[1], stderr=lambda job: f"KeyError: {job.get('MULLIGAN_INDEX')}")
    with pytest.raises(JobFailedError, match='It said "KeyError: None"'):
        await fleet.client.run(Job("x"))
    with pytest.raises(JobFailedError, match=r"2 jobs: Exited with 1 \(uncategorized\). KeyError: 0"):
        await fleet.client.run(Job("x", array=2))


@pytest.mark.parametrize("named", ["", ".1"], ids=["the array", "its job"])
async def test_retry_brings_back_the_follower_of_one_job_of_an_array(fleet, named):
    fleet.script("sweep", takes="5s", exits=fails_once)
    array = await fleet.client.submit(Job("x", name="sweep", array=2))
    follower = await fleet.client.submit(Job("x", name="follower", after=[f"{array}.1"]))
    assert (await fleet.wait(follower)).reason == "dependency_failed"
    await fleet.wait(array)
    assert await fleet.client.retry(array + named) == [f"{array}.1", follower]
    after, before = [(await fleet.wait(job)).attempts[-1] for job in (follower, f"{array}.1")]
    assert after.exit_code == 0
    assert 0 <= (after.started_at - before.finished_at).total_seconds() < 10
