"""Elastic memory in the real workflows, with the test kit's ramps."""

from mulligan.client import Job


async def test_a_job_grows_in_place_and_the_youngest_gives_way_once_at_no_cost(mulligan_fleet):
    fleet = mulligan_fleet
    await fleet.add_node("a", memory="10Gi")
    fleet.script("grows", ramp={0: "1Gi", "10m": "3Gi"}, takes="20m")
    [grown] = (await fleet.run(Job("x", name="grows", memory="1Gi", retry_policy="elastic"))).attempts
    assert (grown.memory_bytes >> 30, grown.peak_memory_bytes >> 30, grown.memory_limit_bytes >> 30) == (
        1,
        3,
        10,
    )

    fleet.script(ramp={0: "1Gi", "30m": "6Gi"}, takes="1h")
    old, young = await fleet.client.submit_many([Job("x", memory="6Gi", retry_policy="elastic")] * 2)
    records = sorted([await fleet.wait(old), await fleet.wait(young)], key=lambda each: len(each.attempts))
    assert [[(each.subcategory, each.decision) for each in record.attempts] for record in records] == [
        [(None, None)],
        [("reclaimed", "requeue"), (None, None)],
    ]
    assert records[1].attempts[1].booked_memory_bytes >= 6 << 30


async def test_a_ramp_kills_a_job_that_is_not_elastic_when_it_passes_the_limit(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(ramp={0: "1Gi", "10m": "3Gi"}, takes="1h")
    killed, _ = (await mulligan_fleet.run(Job("x", memory="2Gi"))).attempts
    assert killed.category == "oom" and 600 <= (killed.finished_at - killed.started_at).total_seconds() < 1800
