"""Why a job is in its state. This is JSON that users read, so a kind or a field here is permanent."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field, model_serializer

from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, timestamp
from mulligan.engine.reports import job_text
from mulligan.engine.scheduling import reasons
from mulligan.engine.spec.node import Runtime

ReasonKind = Literal[
    "never-fits", "backoff", "queue-limit", "no-room", "reserved", "preempting", "behind", "fair-share",
    "preempted", "after", "outside-pool", "planning", "delay", "cooldown", "files", "running", "ended",
    "array", "paused", "node-silent", "node-gone", "gated", "pilot", "group",
]  # fmt: skip


class JobReason(Model):
    kind: ReasonKind
    text: str
    # The fields of its kind, as in JSON.
    details: dict[str, Any] = Field(default_factory=dict)

    @model_serializer
    def _flat(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.details, "text": self.text}


class Explanation(Model):
    id: str
    state: State
    reasons: list[JobReason]


def explain(
    record: Record, from_pool: Sequence[reasons.Reason], from_nodes: Sequence[str] = ()
) -> Explanation:
    found = [
        JobReason(kind=each.kind, text=each.words(), details=each.model_dump(mode="json", exclude={"kind"}))
        for each in from_pool
    ]
    is_pod = record.attempts and record.attempts[-1].runtime is Runtime.POD
    found += [JobReason(kind="gated" if is_pod else "files", text=text) for text in sorted(set(from_nodes))]
    found = found or [_own_reason(record)]
    if record.state is State.QUEUED and record.attempts and (taker := record.attempts[-1].preempted_by):
        found.insert(
            0, JobReason(kind="preempted", text=f"It was preempted by {taker}.", details={"by": taker})
        )
    return Explanation(id=record.id, state=record.state, reasons=found)


def waits_for(record: Record) -> str | None:
    """Name what a job waits for, as far as it knows without the pool."""
    if record.state is State.QUEUED:
        return record.waits_for or "room"
    return "delay" if record.state is State.BACKOFF else None


def _own_reason(record: Record) -> JobReason:
    """Give the reason that the job knows without the pool."""
    message = record.message or ""
    if record.state.is_final:
        return JobReason(kind="ended", text=f"It has ended: {job_text.ending(record)}")
    if isinstance(record, ArrayRecord):
        return (
            JobReason(kind="after", text=message) if record.state is State.QUEUED else _array_reason(record)
        )
    if record.waits_for == "pack":
        return JobReason(kind="running" if record.state is State.RUNNING else "after", text=message)
    if record.waits_for in ("predecessors", "time"):
        return JobReason(kind="after", text=message)
    if record.state is State.QUEUED:
        return JobReason(
            kind="outside-pool", text=message or "The pool has yet to take it in, or is placing it now."
        )
    if record.state is State.BACKOFF and message:
        return JobReason(kind="cooldown", text=f"{message} `mulligan cooldown clear` ends that.")
    last = record.attempts[-1]
    if record.state is State.RUNNING:
        return JobReason(
            kind="running", text=f"Attempt {last.number} is running on {last.node}. {message}".rstrip()
        )
    happened = f"Its {job_text.what_happened(last)}"
    if last.finished_at and last.delay_seconds:
        until = timestamp(last.finished_at + timedelta(seconds=last.delay_seconds))
        text = " ".join(filter(None, (happened, last.message, f"Its delay lasts until about {until}.")))
        return JobReason(kind="delay", text=text, details={"until": until})
    return JobReason(kind="planning", text=f"{happened} Its retry policy has yet to decide what follows.")


def _array_reason(array: ArrayRecord) -> JobReason:
    unfinished = array.started - array.succeeded - array.failed - array.cancelled
    text = (
        f"It is an array with {unfinished} jobs unfinished and {array.size - array.started} "
        f"still to make. Ask about one, such as {array.job_id(max(array.started - 1, 0))}."
    )
    return JobReason(kind="array", text=text)
