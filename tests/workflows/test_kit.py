"""The public test kit."""

import pytest

from mulligan.client import InputError, Job, WaitTimeoutError
from mulligan.testing import Fleet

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
