"""Preemption and requeueing in the real workflows."""

import pytest

from mulligan.client import InputError, Job
from mulligan.client.internal.jobs.owners import this_person

NO_RETRIES = {"kind": "RetryPolicy", "name": "default", "retryLimit": 0}


@pytest.fixture
async def fleet(mulligan_fleet):
    await mulligan_fleet.apply(NO_RETRIES)
    await mulligan_fleet.add_node("a", cpu=1)
    mulligan_fleet.script("long", takes="10h")
    mulligan_fleet.script("urgent", takes="1m")
    return mulligan_fleet


async def test_a_victim_loses_no_budget_and_is_left_alone_after_five_times(fleet):
    victim = await fleet.client.submit(Job("x", name="long", priority=9, preemptible=True))
    takers = []
    for _ in range(6):
        await fleet.skip("5m")
        takers.append(await fleet.run(Job("x", name="urgent")))
    record = await fleet.wait(victim)
    assert [(each.subcategory, each.decision, each.preempted_by) for each in record.attempts] == [
        *(("preempted", "requeue", each.id) for each in takers[:5]),
        (None, None, None),
    ]
    assert [each.attempts[0].preempted for each in takers] == [(victim,)] * 5 + [None]


async def test_a_running_job_that_is_made_more_urgent_is_spared(fleet):
    spared = await fleet.client.submit(Job("x", name="long", priority=9, preemptible=True))
    await fleet.skip("1m")
    await fleet.client.reprioritize(spared, -9)
    await fleet.run(Job("x", name="urgent"))
    record = await fleet.wait(spared)
    assert (len(record.attempts), record.reprioritized_by) == (1, this_person())


async def test_a_job_that_must_not_run_twice_is_never_a_victim(fleet):
    await fleet.apply({"kind": "Queue", "name": "default", "preemptible": True})
    once = await fleet.client.submit(Job("x", name="long", priority=9, fail_fast=True))
    await fleet.skip("1m")
    await fleet.run(Job("x", name="urgent"))
    assert len((await fleet.wait(once)).attempts) == 1
    with pytest.raises(InputError, match="preemptible: it would run again"):
        Job("x", preemptible=True, fail_fast=True)
