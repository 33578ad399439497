"""What elastic memory did for some jobs, in a sentence."""

from collections.abc import Iterable

from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.job.record import Record
from mulligan.engine.spec.categories import OOM
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import count


def describe_savings(records: Iterable[Record]) -> str | None:
    """Say what elastic memory saved, or return None if no elastic attempt ran."""
    seconds = booked = requested = 0.0
    outgrew = could_not_grow = 0
    for attempt in (attempt for record in records for attempt in record.attempts):
        if attempt.booked_memory_bytes and (took := seconds_of(attempt)):
            seconds += (weight := took * len(attempt.replicas or (attempt,)))
            booked += attempt.booked_memory_bytes * weight
            requested += attempt.memory_bytes * weight
            outgrew += not attempt.category and (attempt.peak_memory_bytes or 0) > attempt.memory_bytes
            could_not_grow += attempt.category == OOM and attempt.memory_limit_bytes == attempt.memory_bytes
    if not seconds:
        return None
    saving = round(1 - booked / requested, 2)
    verdict = f": {saving:.0%} less" if saving > 0 else ""
    sentences = [
        f"Elastic memory booked {describe_memory(round(booked / seconds))} on average, "
        f"of {describe_memory(round(requested / seconds))} requested{verdict}."
    ]
    if outgrew:
        sentences.append(f"{count(outgrew, 'job')} outgrew the request without a restart.")
    elif could_not_grow:
        sentences.append("A job grows no further than its node, or than its policy's retries after an OOM.")
    elif saving <= 0:
        sentences.append("A booking falls after the policy's settleAfter, or once a size has been learned.")
    return " ".join(sentences)
