"""What one job has held and used. An ended job keeps it in its memo, so a field here is permanent."""

import math
from typing import Self

from mulligan.engine.job.attempt_record import memory_held
from mulligan.engine.job.attempt_savings import ended_in, savings_of, savings_of_pack, shares_kept
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.learning.savings import Savings
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import CPU, GPU

_GIBIBYTE = 1 << 30
_MOST_NODES = 8
_NEVER_RAN = (Ending.RETURNED, Ending.REFUSED)


class ResourceTime(Model):
    """Resources over time: cores, GPUs and GiB, each times seconds."""

    cpu: float = 0
    gpu: float = 0
    memory: float = 0

    def plus(self, other: Self, times: float = 1) -> Self:
        return self.but(
            cpu=self.cpu + other.cpu * times,
            gpu=self.gpu + other.gpu * times,
            memory=self.memory + other.memory * times,
        )


class JobUsage(Model):
    template: str
    # The job's life runs from the start of its first attempt to the end of its last.
    began: float
    ended: float
    # More than one for a pack.
    jobs: int = 1
    booked: ResourceTime = ResourceTime()
    # What was used. For memory that is each attempt's peak, or its mean booking if that is less.
    used: ResourceTime = ResourceTime()
    # What was booked by failed attempts, past their checkpoints, and by one that succeeded after them.
    wasted: ResourceTime = ResourceTime()
    rescued: ResourceTime | None = None
    # The nodes that the job ran on, or None if they are too many.
    nodes: tuple[str, ...] | None = None
    # None in the memos of releases that did not compare with the request.
    savings: Savings | None = None


def usage_of(record: JobRecord, spec: JobSpec, now: float) -> JobUsage | None:
    """Sum a job's usage, or None if it never ran. A pack leaves out the indices that become jobs."""
    attempts = list(ended_in(record.runs, spec) if isinstance(record, PackRecord) else record.attempts)
    spans = [
        (each, each.started_at.timestamp(), each.finished_at.timestamp() if each.finished_at else now)
        for each in attempts
        if each.started_at and each.subcategory not in _NEVER_RAN
    ]
    if not spans:
        return None
    booked = used = wasted = last = ResourceTime()
    kept = shares_kept([each for each, _, _ in spans])
    for (attempt, began, ended), share_kept in zip(spans, kept, strict=True):
        seconds = max(ended - began, 0) * spec.replicas
        last = ResourceTime(
            cpu=spec.resources[CPU] / 1000 * seconds,
            gpu=spec.resources.get(GPU, 0) * seconds,
            memory=memory_held(attempt) / _GIBIBYTE * seconds,
        )
        peak = min(attempt.peak_memory_bytes or 0, attempt.mean_booking_bytes or math.inf) / _GIBIBYTE
        used = used.plus(ResourceTime(cpu=attempt.cpu_seconds or 0, memory=peak * seconds))
        booked, wasted = booked.plus(last), wasted.plus(last, 1 - share_kept if attempt.category else 0)
    was_rescued = record.state is State.SUCCEEDED and any(each.category for each, _, _ in spans)
    nodes = nodes_of(record)
    return JobUsage(
        template=spec.template or spec.name,
        began=spans[0][1],
        ended=spans[-1][2],
        jobs=len(spans) if isinstance(record, PackRecord) else 1,
        booked=booked,
        used=used,
        wasted=wasted,
        rescued=last if was_rescued else None,
        nodes=nodes if len(nodes) <= _MOST_NODES else None,
        savings=_savings(record, spec, now),
    )


def _savings(record: JobRecord, spec: JobSpec, now: float) -> Savings:
    if isinstance(record, PackRecord):
        return savings_of_pack(record.runs, spec)
    attempts = record.attempts[:-1] if record.cached_from else record.attempts
    succeeded = record.attempts[-1] if record.state is State.SUCCEEDED else None
    return Savings.total(
        savings_of(each, spec, now, has_succeeded=each is succeeded)
        for each in attempts
        if each.subcategory not in _NEVER_RAN
    )


def nodes_of(record: JobRecord) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(each.node for attempt in record.attempts for each in attempt.replicas or [attempt])
    )
