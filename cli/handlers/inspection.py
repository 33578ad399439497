"""The commands that read jobs: `ls`, `show`, `logs` and `why`."""

import json
from datetime import datetime, timedelta
from typing import Any

from mulligan.cli.downloads import describe_files
from mulligan.cli.job_reporter import JobReporter, to_stdout
from mulligan.cli.render.terminal import print_json, print_table, say, tell
from mulligan.cli.render.timeline import timeline
from mulligan.cli.session import pool_named
from mulligan.client.internal.job_search import Selection
from mulligan.client.internal.jobs import JobClient
from mulligan.client.internal.logs import Output, read_log
from mulligan.client.internal.queries import OutdatedWorkersError
from mulligan.engine import names
from mulligan.engine.job import job_text
from mulligan.engine.job.dependencies import WAITS_FOR
from mulligan.engine.job.pack import IN_PACK
from mulligan.engine.job.record import ArrayRecord, Attempt, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import timestamp
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory


def _clock(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


async def ls(selection: Selection, limit: int, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        listed = [each async for each in JobClient(client).search.listings(selection, limit + 1)]
    if as_json:
        print_json({"jobs": listed[:limit]})
    else:
        print_table(
            ["ID", "NAME", "QUEUE", "SET", "STATE", "ATTEMPTS", "LAST FAILURE", "SUBMITTED"],
            (
                [
                    job.id,
                    job.name,
                    job.queue,
                    job.job_set_id,
                    job.state,
                    "array" if job.is_array else job.attempt_count,
                    job.last_category,
                    _clock(job.submitted_at),
                ]
                for job in listed[:limit]
            ),
        )
    if len(listed) > limit:
        tell(f"There are more than {limit}. Raise --limit, or narrow the list.")


async def show(job: str, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        record = await JobClient(client).record(job)
    if as_json:
        print_json(record)
        return
    facts = {
        "Job": record.id,
        "Name": job_text.label(record),
        "Queue": record.queue,
        "Job set": record.job_set_id,
        "Priority": f"{record.priority:g}",
        "Submitted": _clock(record.submitted_at),
        "By": record.submitted_by,
        "State": f"{record.state} ({record.reason})" if record.reason else record.state,
        "Message": record.message,
        "Result": None if record.result is None else json.dumps(record.result, ensure_ascii=False),
    }
    if isinstance(record, JobRecord):
        facts["Params"] = ", ".join(f"{name}={value}" for name, value in (record.params or {}).items())
        if record.outputs:
            facts["Outputs"] = describe_files(record.outputs.files, record.outputs.bytes)
    else:
        facts["Jobs"] = f"{record.size}, named {record.id}.INDEX"
        facts["So far"] = (
            f"{record.started} made, {record.succeeded} succeeded, "
            f"{record.failed} failed, {record.cancelled} cancelled"
        )
    say("\n".join(f"{name:<10} {value}" for name, value in facts.items() if value))
    if isinstance(record, JobRecord) and record.attempts:
        say("")
        headings = [
            "ATTEMPT",
            "NODE",
            "MEMORY",
            "PEAK",
            "STARTED",
            "TOOK",
            "EXIT",
            "CATEGORY",
            "DECISION",
            "DELAY",
            "NOTE",
        ]
        print_table(headings, map(_attempt_row, record.attempts))
        say("\n".join(["", *timeline(record)]))
        for attempt in record.attempts:
            if attempt.memory_reason:
                say(
                    f"Attempt {attempt.number} got {describe_memory(attempt.memory_bytes)}. "
                    f"{attempt.memory_reason}"
                )


def _attempt_row(attempt: Attempt) -> list[object]:
    took = job_text.seconds_of(attempt)
    watchdog = " (watchdog)" if attempt.memory_enforcement == "watchdog" else ""
    return [
        attempt.number,
        ",".join(dict.fromkeys(replica.node for replica in attempt.replicas))
        if attempt.replicas
        else attempt.node,
        describe_memory(attempt.memory_bytes) + watchdog,
        describe_memory(attempt.peak_memory_bytes) if attempt.peak_memory_bytes else None,
        _clock(attempt.started_at),
        None if took is None else format_duration(took),
        attempt.exit_code,
        job_text.category(attempt),
        attempt.decision,
        format_duration(attempt.delay_seconds) if attempt.delay_seconds else None,
        attempt.message,
    ]


def _is_in_pack(record: JobRecord) -> bool:
    return (record.message or "").startswith(IN_PACK)


async def logs(job: str, attempt: int | None, rank: int, pool: str, *, follow: bool, as_json: bool) -> None:
    gathered: list[Output] = []
    sink = gathered.append if as_json else to_stdout
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        record = await jobs.one_job(job)
        if names.is_pack_id(job):
            tell(f"{job} is a pack, and has no log of its own. Each of its indices has one.")
        if follow and not attempt:
            await JobReporter(jobs).one(job, sink, first=len(record.attempts) or 1, rank=rank)
        elif record.attempts or attempt:
            attempt = attempt or len(record.attempts)
            async for output in read_log(jobs, record, attempt, rank, follow=follow):
                sink(output)
        elif _is_in_pack(record):
            tell(f"Job {job} has no log yet. {record.message}")
        else:
            tell(f"Job {job} has not run, so it has no log.")
    if as_json:
        print_json(
            {
                "id": job,
                "attempt": attempt,
                "text": b"".join(each.data for each in gathered).decode(errors="replace"),
            }
        )


async def why(job: str, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        state, reasons = await _state_and_reasons(JobClient(client), job)
    if as_json:
        print_json({"id": job, "state": state, "reasons": reasons})
    else:
        say("\n".join([f"{job} is {state}.", *(f"- {reason['text']}" for reason in reasons)]))


async def _state_and_reasons(jobs: JobClient, job: str) -> tuple[State, list[dict[str, Any]]]:
    try:
        record = await jobs.record(job)
    except OutdatedWorkersError:
        text = "No control worker knows all of its fields. Upgrade the pool's control workers."
        return State.QUEUED, [{"kind": "outdated-workers", "text": text}]
    found = await (await jobs.pool_of(job)).why(job) if record.state is State.QUEUED else []
    reasons = [reason.model_dump(mode="json") | {"text": reason.words()} for reason in found]
    return record.state, reasons or [_own_reason(record)]


def _own_reason(record: JobRecord | ArrayRecord) -> dict[str, str]:
    """What the job knows without the pool."""
    if record.state.is_final:
        return {"kind": "ended", "text": f"It has ended: {job_text.ending(record)}"}
    if (record.message or "").startswith(WAITS_FOR):
        return {"kind": "after", "text": str(record.message)}
    if isinstance(record, ArrayRecord):
        unfinished = record.started - record.succeeded - record.failed - record.cancelled
        example = names.index_id(record.id, max(record.started - 1, 0))
        text = (
            f"It is an array with {unfinished} jobs unfinished and {record.size - record.started} "
            f"still to make. Ask about one, such as {example}."
        )
        return {"kind": "array", "text": text}
    if record.state is State.QUEUED:
        return {
            "kind": "outside-pool",
            "text": record.message or "The pool has yet to take it in, or is placing it now.",
        }
    if _is_in_pack(record):
        return {
            "kind": "running" if record.state is State.RUNNING else "planning",
            "text": str(record.message),
        }
    if record.state is State.BACKOFF and record.message:
        return {"kind": "cooldown", "text": f"{record.message} `mulligan cooldown clear` ends that."}
    last = record.attempts[-1]
    if record.state is State.RUNNING:
        return {"kind": "running", "text": f"Attempt {last.number} is running on {last.node}."}
    happened = f"Its {job_text.what_happened(last)}"
    if last.finished_at and last.delay_seconds:
        until = timestamp(last.finished_at + timedelta(seconds=last.delay_seconds))
        return {
            "kind": "delay",
            "until": until,
            "text": " ".join(filter(None, (happened, last.message, f"Its delay lasts until about {until}."))),
        }
    return {
        "kind": "planning",
        "text": f"{happened} The next round will decide what follows.",
    }
