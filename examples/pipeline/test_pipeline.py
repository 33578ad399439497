"""The pipeline, with scripted jobs. Install the `testing` extra, then run `pytest`."""

import pytest

from activities import make_plan
from workflows import CountPrimes


@pytest.mark.asyncio
async def test_the_pipeline_survives_hungry_jobs_and_a_lost_node(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    await mulligan_fleet.add_node("b")
    mulligan_fleet.script("count", needs="200Mi", takes="6h", result=25)
    mulligan_fleet.script("add", result=100)
    await mulligan_fleet.lose_node("a", after="8h")

    total = await mulligan_fleet.run_workflow(
        CountPrimes.run, 1000, workflows=[CountPrimes], activities=[make_plan], within="1d"
    )

    assert total == 100
