"""Long lives and long silences, in skipped time."""

import pytest

from mulligan.client import Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.simulation import failure_series
from mulligan.engine.spec.job import MOST_SPEC_BYTES, JobSpec
from mulligan.workflows import common
from support.specs import MI, config_of, node


async def last_run(fleet, job):
    """Its length, and whether there was one before."""
    events = (await fleet.client.temporal.get_workflow_handle(job).fetch_history()).events
    return len(events), bool(events[0].workflow_execution_started_event_attributes.continued_execution_run_id)


def test_the_record_of_a_thousand_attempts_fits_in_one_payload(monkeypatch):
    monkeypatch.setattr(failure_series, "MOST_FAILURES", 1001)
    config = config_of(
        "{kind: Settings, globalMaxRetries: 1000}",
        "{kind: RetryPolicy, name: default, retryLimit: 1000, defaultAction: Retry}",
        f"categories: [{{name: {'c' * 200}, rules: [{{onExitCodes: {{values: [1]}}, subcategory: {'s' * 200}, hint: {'h' * 500}}}]}}]",
    )
    record = failure_series.simulate_failures(
        JobSpec(command="x"), config, [node("n" * 100)], [failure_series.parse_failure("exit:1")] * 1001
    )
    assert len(record.attempts) == 1001
    assert len(record.model_dump_json()) + MOST_SPEC_BYTES < 2 * MI


async def test_a_job_that_waits_for_weeks_keeps_its_history_short_and_then_runs(mulligan_fleet, monkeypatch):
    monkeypatch.setattr("mulligan.activities.control.outbox.SIGNAL_INTERVAL", 0)
    monkeypatch.setattr(common, "MOST_EVENTS", 500)
    job = await mulligan_fleet.client.submit(Job("x"))
    await mulligan_fleet.skip("14d")
    events, has_continued = await last_run(mulligan_fleet, job)
    assert has_continued and events < 600
    await mulligan_fleet.add_node("a")
    assert (await mulligan_fleet.wait(job, within="1m")).state == "Succeeded"


@pytest.mark.parametrize("ending", ["delete", "cancel"])
async def test_a_job_that_keeps_running_offline_waits_until_its_node_is_deleted_or_it_is_cancelled(
    mulligan_fleet, ending
):
    await mulligan_fleet.add_node("a", cpu=1)
    await mulligan_fleet.add_node("b")
    mulligan_fleet.script(takes="1h")
    job = await mulligan_fleet.client.submit(Job("x", keep_running_offline=True))
    await mulligan_fleet.lose_node("a", after="10m")
    await mulligan_fleet.skip("1d")
    record = await mulligan_fleet.client.get(job)
    assert (record.state, len(record.attempts)) == ("Running", 1)
    await (
        PoolClient(mulligan_fleet.client.temporal, "default").delete_node("a")
        if ending == "delete"
        else mulligan_fleet.client.cancel(job)
    )
    record = await mulligan_fleet.wait(job, within="2h")
    expected = ("Succeeded", ["a", "b"]) if ending == "delete" else ("Cancelled", ["a"])
    assert (record.state, [each.node for each in record.attempts]) == expected
