"""A job's record, in words."""

import math
from collections.abc import Iterable, Sequence

from mulligan.engine.job.attempt_record import seconds_of, size_reached
from mulligan.engine.job.record import ArrayRecord, Attempt, JobFailedError, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.retry.manual import Overrides
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.categories import OOM, TIMEOUT
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.pod import POD_ENFORCEMENT
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import count

# The signals' names by exit code, as a shell gives it on Linux.
_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", 137: "SIGKILL", 139: "SIGSEGV"}
_KILLED = 137


def label(record: Record) -> str:
    index = record.index if isinstance(record, JobRecord) else None
    return record.name if index is None else f"{record.name}[{index}]"


def category(attempt: Attempt) -> str:
    return "/".join(filter(None, (attempt.category, attempt.subcategory)))


def _reached_its_limit(attempt: Attempt) -> bool:
    """Whether an `oom` attempt hit its limit, as users may so name any failure. A pod's peak is no proof."""
    if attempt.peak_memory_bytes is None or attempt.memory_enforcement == POD_ENFORCEMENT:
        return attempt.exit_code in (None, _KILLED)
    return attempt.peak_memory_bytes >= attempt.memory_bytes


def how_it_ended(attempt: Attempt) -> str:
    """Say how an attempt ended, as the end of a sentence about it or its job."""
    match attempt.category, attempt.subcategory:
        case "oom", _ if attempt.memory_limit_bytes and attempt.memory_enforcement == POD_ENFORCEMENT:
            cause = f"ran out of memory, under a limit of {describe_memory(attempt.memory_limit_bytes)}"
        case "oom", _ if attempt.grew_from_bytes:
            sizes = map(describe_memory, (attempt.grew_from_bytes, size_reached(attempt)))
            cause = "grew from {}, and ran out of memory at {}".format(*sizes)
        case "oom", _ if _reached_its_limit(attempt):
            cause = f"was killed at its memory limit of {describe_memory(attempt.memory_bytes)}"
        case "disk", None if attempt.exit_code in (None, _KILLED):
            cause = "outgrew its disk"
        case ("disk", None) | ("internal", "disk-full") if attempt.exit_code == 0:
            cause = "exited with 0, but may have lost writes to a full disk"
        case "internal", "disk-full":
            cause = "failed on a disk that others had filled"
        case "internal", "reclaimed":
            cause = "gave way, as its node ran short of memory"
        case "internal", "requeued":
            cause = (
                f"was requeued by {attempt.requeued_by}" if attempt.requeued_by else "asked to be requeued"
            )
        case "internal", "preempted":
            cause = f"was preempted by {attempt.preempted_by or 'another job'}"
        case "timeout", _ if attempt.time_limit_seconds:
            cause = f"passed its time limit of {format_duration(attempt.time_limit_seconds)}"
        case "internal", "drained":
            cause = "was stopped because its node is being drained"
        case "internal", "walltime":
            cause = "was stopped at the end of its node's walltime"
        case "internal", "start-timeout" if attempt.start_window_seconds:
            cause = f"did not start within {format_duration(attempt.start_window_seconds)}"
        case "internal", "missing-input":
            cause = "did not see its input"
        case "internal", "lease-expired":
            cause = "was lost"
        case "internal", "out-of-touch":
            cause = "was stopped, as a pod cannot be paused"
        case "internal", "lease-returned":
            cause = "was handed back"
        case "internal", "refused":
            cause = "was refused"
        case "internal", "evicted":
            cause = "was evicted"
        case _ if attempt.exit_code is None:
            cause = "failed"
        case _:
            signal = None if attempt.category == OOM else _SIGNALS.get(attempt.exit_code or 0)
            means = f" That code usually means {signal}." if signal else ""
            return f"exited with {attempt.exit_code} ({category(attempt)}).{means}"
    return f"{cause} ({category(attempt)})."


def what_happened(attempt: Attempt) -> str:
    said = f' It said "{attempt.error}".' if attempt.error else ""
    return f"attempt {attempt.number} on {attempt.node} {how_it_ended(attempt)}{said}"


def deciding_attempt(record: Record) -> Attempt | None:
    """Return the attempt that a failed job failed by. A job that no node could hold has none."""
    last = record.attempts[-1] if record.attempts else None
    return last if last and record.state is State.FAILED and last.decision == record.reason else None


def describe_elastic(attempt: Attempt) -> str | None:
    """Describe an elastic attempt's request, booking and limit. The booking is a mean once it has ended."""
    if not (attempt.memory_limit_bytes and attempt.booked_memory_bytes):
        return None
    sizes = attempt.memory_bytes, attempt.booked_memory_bytes, attempt.memory_limit_bytes
    request, booked, limit = map(describe_memory, sizes)
    return f"request {request}, booked {booked}{' on average' if attempt.finished_at else ''}, limit {limit}"


def describe_growth(attempt: Attempt) -> str | None:
    """Say that an attempt grew or was paused, as the end of a sentence about it."""
    facts = []
    if attempt.grew_from_bytes:
        sizes = map(describe_memory, (attempt.grew_from_bytes, size_reached(attempt)))
        facts.append("grew in place from {} to {}".format(*sizes))
    if paused := round(attempt.paused_seconds or 0):
        facts.append(f"was paused for {format_duration(paused)}")
    return " and ".join(facts) or None


def repeated_limit(record: Record, overrides: Overrides) -> str | None:
    """Return an objection if `retry` is told to give a job no more than what it has just run out of."""
    if not (last := deciding_attempt(record)):
        return None
    lacks_memory = last.category == OOM and (overrides.memory or math.inf) <= last.memory_bytes
    lacks_time = last.category == TIMEOUT and (overrides.time_limit or math.inf) <= (
        last.time_limit_seconds or 0
    )
    return (
        f"{record.id} {how_it_ended(last)} Give it more, or leave the flag out."
        if lacks_memory or lacks_time
        else None
    )


def setback(attempt: Attempt) -> str:
    """Say what happened to an attempt that will be followed by another, and when that comes."""
    verb = "Requeued" if attempt.decision is Decision.REQUEUE else "Retrying"
    when = (
        f" in {format_duration(round(attempt.delay_seconds, 1) or attempt.delay_seconds)}"
        if attempt.delay_seconds
        else ""
    )
    return " ".join(filter(None, (what_happened(attempt), attempt.message, f"{verb}{when}.")))


def new_try(attempt: Attempt, before: Attempt) -> str:
    terms = [describe_memory(attempt.memory_bytes)]
    if attempt.disk_bytes and attempt.disk_bytes != before.disk_bytes:
        terms.append(f"{describe_memory(attempt.disk_bytes)} of disk")
    if attempt.time_limit_seconds and attempt.time_limit_seconds != before.time_limit_seconds:
        terms.append(f"a time limit of {format_duration(attempt.time_limit_seconds)}")
    if attempt.start_window_seconds and attempt.start_window_seconds != before.start_window_seconds:
        terms.append(f"{format_duration(attempt.start_window_seconds)} to start")
    return f"attempt {attempt.number} runs on {attempt.node} with {' and '.join(terms)}."


def with_reason(words: str, record: Record) -> str:
    """Add a record's reason if it is a plain word. A code such as `fail_default` only repeats the message."""
    return f"{words} ({record.reason})" if record.reason and record.reason.isalpha() else words


def verdict(words: str, record: Record) -> str:
    return f"{with_reason(words, record)}. {record.message or ''}".rstrip()


def what_follows(decision: str) -> str:
    """Put a decision in plain words: `retry`, `requeue` or `no retry`."""
    return decision if decision in (Decision.RETRY, Decision.REQUEUE) else "no retry"


def ending(record: Record) -> str:
    if isinstance(record, ArrayRecord):
        cached = f", {record.cached} of them from the cache" if record.cached else ""
        return record.message or f"all {count(record.size, 'job')} succeeded{cached}."
    if record.cached_from:
        return f"did not run: it took the outputs and the result of {record.cached_from}, from the cache."
    if record.state is State.SUCCEEDED and not record.attempts:
        return "did not run: the jobs of this pack went on alone."
    if record.state is State.SUCCEEDED:
        last = record.attempts[-1]
        peak = (
            f", using {describe_memory(last.peak_memory_bytes)} of {describe_memory(last.memory_bytes)}"
            if last.peak_memory_bytes and not last.grew_from_bytes
            else ""
        )
        grew = f" It {growth}." if (growth := describe_growth(last)) else ""
        return f"succeeded on attempt {last.number}{peak}.{grew} {last.message or ''}".rstrip()
    if record.state is State.CANCELLED:
        return (
            verdict("Cancelled", record)
            if record.reason
            else record.message or f"cancelled{f' by {record.cancelled_by}' if record.cancelled_by else ''}."
        )
    deciding = deciding_attempt(record)
    return (f"{what_happened(deciding)} " if deciding else "") + verdict("Failed", record)


def if_succeeded(record: Record) -> Record:
    if record.state is not State.SUCCEEDED:
        raise JobFailedError(f"{record.id}: {ending(record)}", record)
    return record


def describe_savings(records: Iterable[Record]) -> str | None:
    """Say what elastic memory saved, or return None if no elastic attempt ran."""
    seconds = booked = requested = 0.0
    outgrew = could_not_grow = 0
    for attempt in (attempt for record in records for attempt in record.attempts):
        if attempt.booked_memory_bytes and (took := seconds_of(attempt)):
            seconds += (weight := took * len(attempt.replicas or (attempt,)))
            booked += attempt.booked_memory_bytes * weight
            requested += attempt.memory_bytes * weight
            outgrew += bool(attempt.grew_from_bytes and not attempt.category)
            could_not_grow += attempt.category == OOM and attempt.memory_limit_bytes == attempt.memory_bytes
    if not seconds:
        return None
    saving = round(1 - booked / requested, 2)
    verdict = f": {saving:.0%} less" if saving > 0 else ""
    sentences = [
        f"Elastic memory booked {describe_memory(round(booked / seconds))} on average, "
        f"of {describe_memory(round(requested / seconds))} requested{verdict}."
    ]
    if could_not_grow and not outgrew:
        sentences.append("A job grows no further than its node, or than its policy's retries after an OOM.")
    elif saving <= 0 and not outgrew:
        sentences.append("A booking falls after the policy's settleAfter, or once a size has been learned.")
    return " ".join(sentences)


def describe_growers(records: Sequence[Record], *, is_sample: bool) -> str | None:
    grew = sum(
        bool(attempt.grew_from_bytes and not attempt.category)
        for record in records
        for attempt in record.attempts
    )
    return (
        f"{'At least ' if is_sample else ''}{count(grew, 'job')} outgrew the request without a restart."
        if grew
        else None
    )
