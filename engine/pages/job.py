"""A job's or an array's page, and the labels of its steps."""

import shlex

from mulligan.engine import names
from mulligan.engine.attempt.error_line import MOST_ERROR_BYTES
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.record import ArrayRecord, Attempt, JobRecord, Record
from mulligan.engine.pages.markdown import link, page, section, sentence, text
from mulligan.engine.reports import job_text
from mulligan.engine.reports.why import waits_for
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import MEMORY, describe_memory
from mulligan.engine.words import count

_MOST_ATTEMPTS = 25


def attempt_label(request: AttemptRequest) -> str:
    rank = f", rank {request.id.rank}," if request.spec.replicas > 1 else ""
    return (
        f"attempt {request.id.number}{rank} on node {text(request.node)}, "
        f"{describe_memory(request.resources[MEMORY])}"
    )


def wait_label(job: JobMachine) -> str | None:
    match job.phase:
        case Phase.AWAITING:
            return predecessors_label(len(job.dependencies.unfinished))
        case Phase.ASKING:
            return "wait for a place"
        case Phase.PLANNING:
            return "wait for a round"
        case Phase.SLEEPING:
            return _delay_label(job.record, job.progress.slept)
    return None


def predecessors_label(jobs: int) -> str:
    return f"wait for {count(jobs, 'job')}" if jobs else "wait for its start time"


def _delay_label(record: JobRecord, seconds: float) -> str:
    cause = job_text.category(record.attempts[-1]) if record.attempts else ""
    delay = format_duration(round(seconds, 1) or seconds)
    return f"requeue delay {delay} after {text(cause)}" if cause else f"cooldown {delay}"


def details(envelope: Envelope, record: Record, namespace: str) -> str:
    state = f"**{record.state}**" + (f" ({text(record.reason)})" if record.reason else "")
    words = envelope.spec.command
    command = shlex.join(words) if isinstance(words, tuple) else words
    facts = [
        command and f"Command: {text(command, 300)}",
        f"Job set {text(record.job_set_id)}, priority {record.priority:g}",
        record.submitted_by and f"Submitted by {text(record.submitted_by)}",
        envelope.array and f"Part of {link('an array', namespace, envelope.array)}",
    ]
    why = link("The pool's page", namespace, names.pool_id(envelope.pool))
    return page(
        f"{state} {sentence(record.message)}" if record.message else state,
        f"It waits for room. {why} says why, as does `mulligan why`."
        if waits_for(record) == "room"
        else None,
        _counts(record) if isinstance(record, ArrayRecord) else _attempts(record, namespace),
        section("Job", list(filter(None, facts))),
    )


def _counts(record: ArrayRecord) -> str:
    return (
        f"Of {count(record.size, 'job')}, {record.started} were made, {record.succeeded} succeeded, "
        f"{record.failed} failed and {record.cancelled} were cancelled."
    )


def _attempts(record: JobRecord, namespace: str) -> str:
    title = "Attempts" if len(record.attempts) <= _MOST_ATTEMPTS else f"The last {_MOST_ATTEMPTS} attempts"
    return section(title, [_attempt(each, namespace) for each in record.attempts[-_MOST_ATTEMPTS:]])


def _attempt(attempt: Attempt, namespace: str) -> str:
    line = f"Attempt {attempt.number} on node {text(attempt.node)}, {describe_memory(attempt.memory_bytes)}: "
    if elastic := job_text.describe_elastic(attempt):
        line = f"Attempt {attempt.number} on node {text(attempt.node)}, elastic ({elastic}): "
    if (seconds := seconds_of(attempt)) is None:
        return line + "running."
    end = f"**{text(job_text.category(attempt))}**" if attempt.category else f"exit code {attempt.exit_code}"
    line += (
        f"{end if attempt.category or attempt.exit_code is not None else 'stopped'} "
        f"after {format_duration(seconds)}"
    )
    line += f", peak {describe_memory(attempt.peak_memory_bytes)}." if attempt.peak_memory_bytes else "."
    line += f" It {growth}." if (growth := job_text.describe_growth(attempt)) else ""
    if attempt.decision:
        line += f" Decision: {text(attempt.decision)}"
        line += f" in {format_duration(round(attempt.delay_seconds, 1))}" if attempt.delay_seconds else ""
        line += f", by policy {text(attempt.policy)}" if attempt.policy else ""
        line += f", in {link('this round', namespace, attempt.round)}." if attempt.round else "."
    line += f" It said {text(attempt.error, MOST_ERROR_BYTES)}." if attempt.error else ""
    return f"{line} {text(attempt.message, 300)}" if attempt.message else line
