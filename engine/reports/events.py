"""Turns successive records of a job into what happened between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mulligan.engine.job.record import Attempt, Record
from mulligan.engine.reports import job_text
from mulligan.engine.retry.plan import Decision


@dataclass(frozen=True, kw_only=True)
class Event:
    """A step in a job's life: a reason for `waiting`, an attempt `started` or `failed`, and last `ended`."""

    kind: Literal["waiting", "started", "failed", "ended"]
    message: str
    # The job when the event was seen, which may be later than it happened.
    record: Record
    attempt: Attempt | None = None
    will_retry: bool = False


class EventReader:
    def __init__(self, first_attempt: int = 1) -> None:
        self._begun = self._settled = first_attempt - 1
        self._message: str | None = None

    def read(self, record: Record) -> Iterator[Event]:
        attempts = record.attempts
        for attempt in attempts[self._settled :]:
            if attempt.number > self._begun:
                self._begun = attempt.number
                message = job_text.new_try(attempt, attempts[max(attempt.number - 2, 0)])
                yield Event(kind="started", message=message, record=record, attempt=attempt)
            # A failure is told once its fate is known.
            if not (attempt.decision or record.state.is_final):
                break
            self._settled = attempt.number
            if attempt.category:
                again = attempt.decision in (Decision.RETRY, Decision.REQUEUE)
                message = job_text.setback(attempt) if again else job_text.what_happened(attempt)
                yield Event(kind="failed", message=message, record=record, attempt=attempt, will_retry=again)
        if record.state.is_final:
            yield Event(kind="ended", message=job_text.ending(record), record=record)
        elif record.message and record.message != self._message:
            yield Event(kind="waiting", message=record.message, record=record)
        self._message = record.message
