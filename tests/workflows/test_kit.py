"""The public test kit."""

import asyncio
from datetime import UTC, timedelta

import pytest
from temporalio import activity, workflow

from mulligan.activities.control.pool import Handover
from mulligan.activities.temporal import rpc
from mulligan.client import InputError, Job, WaitTimeoutError
from mulligan.engine.job import dependencies
from mulligan.engine.retry.delay import BackoffCurve
from mulligan.testing import Fleet, _fleet

RETRYING = {"kind": "RetryPolicy", "name": "default", "retryLimit": 5, "defaultAction": "Retry"}


async def test_a_script_meets_the_limits_that_a_process_would(mulligan_fleet):
    longer = {"action": "Retry", "onCategory": "timeout", "mutate": {"timeLimit": {"factor": 2}}}
    moving = {"action": "Retry", "onCategory": "disk", "mutate": {"affinity": {"avoidSameNode": True}}}
    await mulligan_fleet.apply(
        RETRYING | {"rules": [longer, moving]},
        {
            "categories": [
                {
                    "name": "disk",
                    "rules": [{"onTerminationMessage": {"pattern": "I/O"}, "onExitCodes": {"values": [74]}}],
                }
            ]
        },
        {"kind": "Node", "name": "a", "resources": {"cpu": 1}},
        {"kind": "Node", "name": "b"},
    )
    mulligan_fleet.script(
        starts_in="7m",
        takes="90m",
        fails_on={"a": 74},
        stderr="I/O error",
        exits=[3],
        result=lambda env: env["MULLIGAN_NODE"],
    )
    record = await mulligan_fleet.run(Job("x", time_limit="1h"))
    assert [
        (
            each.node,
            each.subcategory or each.category,
            round((each.finished_at - each.started_at).total_seconds() / 60),
        )
        for each in record.attempts
    ] == [
        ("a", "start-timeout", 5),
        ("a", "timeout", 67),
        ("a", "disk", 97),
        ("b", "uncategorized", 97),
        ("b", None, 97),
    ]
    assert (record.result, await mulligan_fleet.client.logs(record.id)) == ("b", "")


async def test_a_mistake_in_a_test_is_named():
    with pytest.warns(UserWarning, match="no job named trian ran"):
        async with Fleet.start() as fleet:
            with pytest.raises(InputError, match="no nodes"):
                await fleet.run(Job("x"))
            await fleet.add_node("big", cpu=2)
            client = fleet.client
            for call in (
                client.submit("x"),
                client.run([Job("x")]),
                client.wait(["id"]),
                client.wait("id", timeout="soon"),
                client.apply([RETRYING]),
            ):
                with pytest.raises(InputError, match=r"^give |not a duration"):
                    await call
            with pytest.raises(InputError, match="Did you mean 'big'"):
                await fleet.lose_node("bug")
            with pytest.raises(InputError, match=r"needs: .* 3Mi"):
                fleet.script(needs="3m")
            fleet.script("trian", takes="1h")
            fleet.script("long", takes="3h")
            await fleet.client.submit(Job("x", name="long", cpu=2))
            await fleet.skip("1m")
            with pytest.raises(WaitTimeoutError, match=r"not ended after 1h\. It is Queued\. .*cpu"):
                await fleet.run(Job("x"), within="1h")
            fleet.script("broken", result=lambda env: env["NONE"])
            with pytest.raises(KeyError, match="NONE"):
                await fleet.run(Job("x", name="broken"))


async def test_a_teams_configuration_may_extend_a_policy_and_name_a_webhook(mulligan_fleet):
    await mulligan_fleet.apply(
        {"kind": "RetryPolicy", "name": "own", "extends": "default", "retryLimit": 1},
        {"kind": "Queue", "name": "default", "retryPolicies": ["own"], "webhook": "team"},
    )
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(needs="3Gi")
    record = await mulligan_fleet.run(Job("x", memory="1Gi"))
    assert [(each.policy, each.rule, each.decision) for each in record.attempts] == [
        ("own", 0, "retry"),
        ("own", 0, "fail_policy_limit"),
    ]


async def test_apply_warns_of_a_policy_that_would_not_retry_a_lost_node(mulligan_fleet, caplog):
    await mulligan_fleet.apply({"kind": "RetryPolicy", "name": "own", "retryLimit": 1})
    assert "Add `extends: default`" in caplog.text


async def test_a_follower_goes_on_when_its_timer_fires_during_the_task_that_cancels_it(
    mulligan_fleet, monkeypatch
):
    fleet, ask = mulligan_fleet, Handover.ask
    monkeypatch.setattr(
        dependencies, "_BETWEEN_CHECKS", BackoffCurve(initial_delay=60, max_delay=60, jitter=0)
    )
    await fleet.add_node("a")
    fleet.script("first", takes="1h")
    fleet.script(takes="5s")
    first = await fleet.client.submit(Job("x", name="first"))
    last = await fleet.client.submit(Job("x", after_any=[first]))

    async def first_timer():
        history = await fleet._scripted.client.get_workflow_handle(last).fetch_history()
        return next(
            (each for each in history.events if each.HasField("timer_started_event_attributes")), None
        )

    timer = await fleet._scripted.until(first_timer)
    fires_at = timer.event_time.ToDatetime(UTC) + timedelta(seconds=60)

    async def ask_once_the_timer_has_fired(*args):
        await fleet._scripted.until(fleet.now, lambda now: now > fires_at + timedelta(seconds=0.5))
        return await ask(*args)

    await fleet.skip(fires_at - await fleet.now() - timedelta(seconds=3))
    monkeypatch.setattr(Handover, "ask", ask_once_the_timer_has_fired)
    await fleet.client.cancel(first)
    assert (await fleet.wait(last)).state == "Succeeded"


@workflow.defn(sandboxed=False)
class Impatient:
    @workflow.run
    async def run(self) -> str:
        timer = asyncio.create_task(workflow.sleep(2))
        await workflow.sleep(1)
        timer.cancel()
        await workflow.execute_local_activity(
            "pause", workflow.time() + 1.5, start_to_close_timeout=timedelta(minutes=1)
        )
        await workflow.sleep(3600)
        return "done"


async def test_a_users_workflow_may_cancel_a_timer_that_has_just_fired(mulligan_fleet):
    @activity.defn
    async def pause(until: float) -> None:
        await mulligan_fleet._scripted.until(mulligan_fleet._scripted.now, lambda now: now > until)

    await mulligan_fleet.add_node("a")
    assert (
        await mulligan_fleet.run_workflow(Impatient.run, workflows=[Impatient], activities=[pause]) == "done"
    )


@workflow.defn(sandboxed=False)
class Unserved:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity("any", task_queue="none", start_to_close_timeout=timedelta(days=1))


async def test_a_wait_fails_when_the_clock_is_held_up_over_many_short_steps(mulligan_fleet, monkeypatch):
    monkeypatch.setattr(_fleet, "_LONGEST_STANDSTILL", 3)
    await mulligan_fleet.add_node("a")
    with pytest.raises(WaitTimeoutError, match="clock is held up"):
        await mulligan_fleet.run_workflow(Unserved.run, workflows=[Unserved], within="25s")


@pytest.mark.parametrize("fields", [{"max_parallel": 1}, {"pack": 3}])
async def test_a_wait_for_an_index_that_has_no_workflow_lasts_until_it_has_ended(mulligan_fleet, fields):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(takes="10s")
    array = await mulligan_fleet.client.submit(Job("x", array=3, **fields))
    assert (await mulligan_fleet.wait(f"{array}.2")).state == "Succeeded"


async def test_reading_a_job_just_as_it_is_retried_does_not_wait_for_the_new_run(mulligan_fleet, monkeypatch):
    fleet, describe = mulligan_fleet, rpc.describe
    await fleet.add_node("a")
    fleet.script(takes="1h", exits=[1])
    failed = await fleet.run(Job("x"))

    async def describe_and_retry(*args):
        monkeypatch.setattr(rpc, "describe", describe)
        found = await describe(*args)
        await fleet.client.retry(failed.id)
        return found

    monkeypatch.setattr(rpc, "describe", describe_and_retry)
    assert await fleet.client.get(failed.id) == failed
    assert (await fleet.wait(failed.id)).state == "Succeeded"
