"""Growing in place and elastic memory in the real workflows, with the test kit's ramps."""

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

    fleet.script(ramp={0: "1Gi", "30m": "4Gi", "40m": "6Gi"}, takes="1h")
    old, young = await fleet.client.submit_many([Job("x", memory="6Gi", retry_policy="elastic")] * 2)
    records = sorted([await fleet.wait(old), await fleet.wait(young)], key=lambda each: len(each.attempts))
    assert [[(each.subcategory, each.decision) for each in record.attempts] for record in records] == [
        [(None, None)],
        [("reclaimed", "requeue"), (None, None)],
    ]
    assert records[1].attempts[1].booked_memory_bytes >= 6 << 30


async def test_a_script_that_is_not_said_to_grow_still_has_its_oom(mulligan_fleet):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(ramp={0: "1Gi", "10m": "3Gi"}, takes="1h")
    killed, _ = (await mulligan_fleet.run(Job("x", memory="2Gi"))).attempts
    assert killed.category == "oom" and 600 <= (killed.finished_at - killed.started_at).total_seconds() < 1800


async def test_a_job_that_grows_on_a_full_node_is_paused_past_its_time_limit_and_says_why(mulligan_fleet):
    fleet = mulligan_fleet
    await fleet.add_node("a", memory="10Gi")
    fleet.script("grower", ramp={0: "1Gi", "50m": "4Gi"}, grows=True, takes="1h")
    fleet.script("neighbour", takes="80m")
    grower, _ = await fleet.client.submit_many(
        [Job("x", name="grower", memory="2Gi", time_limit="65m"), Job("x", name="neighbour", memory="8Gi")]
    )
    while not (await fleet.client.nodes())[0].paused:
        await fleet.skip("5m")
    assert [each.kind for each in (await fleet.client.why(grower)).reasons] == ["paused"]
    [attempt] = (await fleet.wait(grower)).attempts
    assert (attempt.exit_code, attempt.grew_from_bytes >> 30, attempt.peak_memory_bytes >> 30) == (0, 2, 4)
    assert 20 * 60 < attempt.paused_seconds < 40 * 60


async def test_a_script_that_takes_no_time_cannot_grow_into_a_full_node_either(mulligan_fleet):
    fleet = mulligan_fleet
    await fleet.add_node("a", memory="10Gi")
    fleet.script("grower", needs="3Gi", grows=True)
    fleet.script("neighbour", takes="1h")
    await fleet.client.submit(Job("x", name="neighbour", memory="8Gi"))
    await fleet.skip("1m")
    record = await fleet.run(Job("x", name="grower", memory="1Gi"))
    assert [each.category for each in record.attempts] == ["oom", None]


async def test_a_paused_job_goes_on_when_its_neighbour_is_cancelled(mulligan_fleet):
    fleet = mulligan_fleet
    await fleet.add_node("a", memory="10Gi")
    fleet.script("grower", ramp={0: "1Gi", "5h": "4Gi"}, grows=True, takes="6h")
    fleet.script("neighbour", takes="9d")
    grower, neighbour = await fleet.client.submit_many(
        [Job("x", name="grower", memory="2Gi"), Job("x", name="neighbour", memory="8Gi")]
    )
    while not (await fleet.client.nodes())[0].paused:
        await fleet.skip("30m")
    await fleet.client.cancel(neighbour)
    [attempt] = (await fleet.wait(grower)).attempts
    assert attempt.exit_code == 0 and attempt.paused_seconds < 3600
