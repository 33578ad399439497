"""Draws a job's attempts, and the waits between them, on one time axis."""

from datetime import UTC, datetime, timedelta

from mulligan.engine.job.record import JobRecord
from mulligan.engine.reports import job_text
from mulligan.engine.spec.durations import format_duration

WIDTH = 50
_WAITING, _DELAY, _RUNNING = "·", "░", "█"


def timeline(record: JobRecord, now: datetime | None = None) -> list[str]:
    now, first = now or datetime.now(UTC), record.submitted_at
    span = max(((record.attempts[-1].finished_at or now) - first).total_seconds(), 0.001)

    def column(moment: datetime) -> int:
        return min(max(round((moment - first).total_seconds() / span * WIDTH), 0), WIDTH)

    lines, since, slept = [], first, first
    for attempt in record.attempts:
        end = attempt.finished_at or now
        # However short, an attempt gets a column.
        start = min(column(attempt.started_at or end), WIDTH - 1)
        bar = (
            "".ljust(min(column(since), start))
            .ljust(min(column(slept), start), _DELAY)
            .ljust(start, _WAITING)
        )
        bar = bar.ljust(max(column(end), start + 1), _RUNNING)
        fate = job_text.category(attempt) or (record.state.lower() if attempt is record.attempts[-1] else "")
        lines.append(f"{attempt.number:>3} |{bar:<{WIDTH}}| {fate}")
        since, slept = end, end + timedelta(seconds=attempt.delay_seconds or 0)
    length = format_duration(round(span, 1) if span < 60 else round(span))
    return [*lines, f"    0s{length:>{WIDTH}} {_WAITING} waiting  {_DELAY} delay  {_RUNNING} running"]
