from datetime import UTC, datetime, timedelta

from mulligan.cli.handlers.inspection import timeline
from mulligan.cli.render.progress import ProgressTally
from mulligan.cli.render.use_chart import chart
from mulligan.client import ArrayRecord, Attempt, Job, JobRecord
from mulligan.engine.attempt.use_curve import UseCurve, UsePoint
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.reports.spec_details import SpecDetails

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def test_the_timeline_shows_waits_delays_and_runs_to_scale():
    def attempt(number, start, end, **fields):
        return Attempt(
            number=number,
            node="a",
            memory_bytes=1,
            started_at=NOON + timedelta(seconds=start),
            finished_at=NOON + timedelta(seconds=end),
            **fields,
        )

    attempts = attempt(1, 10, 30, category="oom", delay_seconds=40), attempt(2, 80, 100)
    record = JobRecord(
        id="j", name="j", queue="q", job_set_id="s", state="Succeeded", submitted_at=NOON, attempts=attempts
    )
    assert timeline(record)[:2] == [
        "  1 |" + "·" * 5 + "█" * 10 + " " * 35 + "| oom",
        "  2 |" + " " * 15 + "░" * 20 + "·" * 5 + "█" * 10 + "| succeeded",
    ]


def test_progress_counts_an_array_as_its_jobs():
    shown, common = [], {"name": "j", "queue": "q", "job_set_id": "s", "submitted_at": NOON}
    tally = ProgressTally(2, lambda *state: shown.append(state))
    tally.see(ArrayRecord(id="a", size=10, succeeded=2, **common))
    tally.see(JobRecord(id="j", state="Failed", **common))
    tally.see(ArrayRecord(id="a", size=10, succeeded=7, **common))
    assert shown == [(2, 11, ""), (3, 11, ", 1 failed"), (8, 11, ", 1 failed")]


def test_a_chart_keeps_a_spike_that_is_narrower_than_a_column():
    points = [
        UsePoint(seconds=second, memory_bytes=(80 if second == 101 else 1) << 20, limit_bytes=100 << 20, booked_bytes=1, cpu=second <= 50)
        for second in range(1, 201)
    ]  # fmt: skip
    record = JobRecord(id="j", name="j", queue="q", job_set_id="s", submitted_at=NOON)
    spec = SpecDetails.of(spec_of(Job("x", cpu=2)), record)
    assert chart(UseCurve(job="j", attempt=1, points=points), spec)[1:] == [
        "memory |" + "▁" * 25 + "█" + "▁" * 24 + "| peak 80Mi, limit 100Mi",
        "   cpu |" + "▄" * 13 + "▁" * 37 + "| mean 0.25 of 2",
    ]
