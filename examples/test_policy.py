"""A day of failures, in seconds. Install the `testing` extra, then run `pytest test_policy.py`."""

from pathlib import Path

import pytest

from mulligan.client import Job


@pytest.mark.asyncio
async def test_training_survives_a_bad_day(mulligan_fleet):
    await mulligan_fleet.apply(Path(__file__).with_name("policy.yaml"))
    await mulligan_fleet.add_node("a", memory="16Gi")
    await mulligan_fleet.add_node("b", memory="4Gi")
    mulligan_fleet.script("train", needs="3Gi", takes="4h", exits=[75, 75])
    await mulligan_fleet.lose_node("b", after="5h")

    record = await mulligan_fleet.run(Job("./train", name="train", memory="1Gi", retry_policy="sturdy"))

    assert record.state == "Succeeded"
    assert [each.category for each in record.attempts] == [
        "oom",
        "internal",
        "oom",
        "uncategorized",
        "uncategorized",
        None,
    ]
