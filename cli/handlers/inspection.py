"""The commands that read one job: `show` and `why`."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from mulligan.cli.render.progress import describe_files
from mulligan.cli.render.terminal import print_columns, print_json, say
from mulligan.cli.render.times import shown_duration, shown_moment
from mulligan.cli.render.use_chart import chart, describe_current
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.views.job_details import (
    explain_job,
    job_details,
)
from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.job.record import ArrayRecord, Attempt, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import shortened

_TIMELINE_WIDTH = 50
_WAITING, _DELAY, _RUNNING = "·", "░", "█"


async def show(job: str, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        details = await job_details(JobClient(client), job)
    if as_json:
        print_json(details)
        return
    record = details.record
    last = record.attempts[-1] if record.attempts else None
    gone = ", until it succeeded" if record.state is State.SUCCEEDED and last and not last.message else ""
    facts = {
        "Job": record.id,
        "Name": job_text.label(record),
        "Queue": record.queue,
        "Job set": record.job_set_id,
        "Priority": f"{record.priority:g}",
        "Submitted": shown_moment(record.submitted_at),
        "By": record.submitted_by,
        "Changed": "\n".join(_changes(record)),
        "State": job_text.with_reason(record.state, record),
        "Message": record.message,
        "Error": last and last.error,
        **details.spec.in_words(),
        "Using": describe_current(details.use, details.spec),
        "Scratch": last and last.scratch and f"{last.scratch}, on {last.node}{gone}",
        "Result": None if record.result is None else json.dumps(record.result, ensure_ascii=False),
    }
    if isinstance(record, JobRecord):
        facts["Params"] = ", ".join(f"{name}={value}" for name, value in record.params_as_typed.items())
        if record.outputs:
            facts["Outputs"] = describe_files(record.outputs.files, record.outputs.bytes)
    else:
        facts["Jobs"] = f"{record.size}, named {record.id}.INDEX"
        facts["Indices"] = record.indices and shortened(record.indices, 200)
        facts["So far"] = (
            f"{record.started} made, {record.succeeded} succeeded, "
            f"{record.failed} failed, {record.cancelled} cancelled"
        )
    say(
        "\n".join(
            f"{name:<10} {value}".replace("\n", "\n" + " " * 11) for name, value in facts.items() if value
        )
    )
    if isinstance(record, JobRecord) and record.attempts:
        say("")
        print_columns(record.attempts, _ATTEMPT_COLUMNS)
        say("\n".join(["", *timeline(record)]))
        if len({each.inputs_digest for each in record.attempts}) > 1:
            for attempt in record.attempts:
                say(f"Attempt {attempt.number} had the inputs {str(attempt.inputs_digest)[:12]}.")
        for attempt in record.attempts:
            if attempt.preempted:
                say(f"Attempt {attempt.number} preempted {', '.join(attempt.preempted)}.")
            if attempt.preempted_by or attempt.requeued_by:
                say(f"Attempt {attempt.number} {job_text.how_it_ended(attempt)}")
            if attempt.disk_bytes and attempt.disk_bytes != details.spec.disk_bytes:
                say(f"Attempt {attempt.number} got {describe_memory(attempt.disk_bytes)} of disk.")
            if growth := job_text.describe_growth(attempt):
                say(f"Attempt {attempt.number} {growth}.")
            if elastic := job_text.describe_elastic(attempt):
                say(f"Attempt {attempt.number} is elastic: {elastic}. {attempt.memory_reason or ''}".rstrip())
            elif attempt.memory_reason:
                say(
                    f"Attempt {attempt.number} got {describe_memory(attempt.memory_bytes)}. "
                    f"{attempt.memory_reason}"
                )
    for curve in details.curves:
        if len(curve.points) > 1:
            say("\n".join(["", *chart(curve, details.spec)]))


def _changes(record: JobRecord | ArrayRecord) -> list[str]:
    people = {
        "cancelled": record.cancelled_by,
        "retried": record.retried_by,
        "reprioritized": record.reprioritized_by,
    }
    return [f"{verb} by {person}" for verb, person in people.items() if person]


def _limit(attempt: Attempt) -> str:
    return describe_memory(attempt.memory_bytes) + (
        " (watchdog)" if attempt.memory_enforcement == "watchdog" else ""
    )


_ATTEMPT_COLUMNS: dict[str, Callable[[Attempt], object]] = {
    "ATTEMPT": lambda attempt: attempt.number,
    "NODE": lambda attempt: ",".join(dict.fromkeys(each.node for each in attempt.replicas or (attempt,))),
    "MEMORY": _limit,
    "PEAK": lambda attempt: describe_memory(attempt.peak_memory_bytes) if attempt.peak_memory_bytes else None,
    "STARTED": lambda attempt: shown_moment(attempt.started_at),
    "TOOK": lambda attempt: shown_duration(seconds_of(attempt)),
    "CPU TIME": lambda attempt: shown_duration(attempt.cpu_seconds),
    "EXIT": lambda attempt: attempt.exit_code,
    "CATEGORY": job_text.category,
    "DECISION": lambda attempt: attempt.decision and job_text.what_follows(attempt.decision),
    "DELAY": lambda attempt: format_duration(attempt.delay_seconds) if attempt.delay_seconds else None,
    "NOTE": lambda attempt: " ".join(filter(None, (attempt.error, attempt.message))),
}


async def why(job: str, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = await explain_job(JobClient(client), job)
    if as_json:
        print_json(found)
    else:
        say("\n".join([f"{job} is {found.state}.", *(f"- {reason.text}" for reason in found.reasons)]))


def timeline(record: JobRecord, now: datetime | None = None) -> list[str]:
    """Draw a job's attempts, and the waits between them, on one time axis."""
    now, first = now or datetime.now(UTC), record.submitted_at
    span = max(((record.attempts[-1].finished_at or now) - first).total_seconds(), 0.001)

    def column(moment: datetime) -> int:
        return min(max(round((moment - first).total_seconds() / span * _TIMELINE_WIDTH), 0), _TIMELINE_WIDTH)

    lines, since, slept = [], first, first
    for attempt in record.attempts:
        end = attempt.finished_at or now
        # However short, an attempt gets a column.
        start = min(column(attempt.started_at or end), _TIMELINE_WIDTH - 1)
        bar = (
            "".ljust(min(column(since), start))
            .ljust(min(column(slept), start), _DELAY)
            .ljust(start, _WAITING)
        )
        bar = bar.ljust(max(column(end), start + 1), _RUNNING)
        fate = job_text.category(attempt) or (record.state.lower() if attempt is record.attempts[-1] else "")
        lines.append(f"{attempt.number:>3} |{bar:<{_TIMELINE_WIDTH}}| {fate}")
        since, slept = end, end + timedelta(seconds=attempt.delay_seconds or 0)
    length = format_duration(round(span, 1) if span < 60 else round(span))
    return [
        *lines,
        f"    0s{length:>{_TIMELINE_WIDTH}} {_WAITING} waiting  {_DELAY} delay  {_RUNNING} running",
    ]
