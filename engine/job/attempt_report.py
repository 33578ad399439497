"""Makes the pool's report from a job's last attempt."""

from collections.abc import Sequence
from itertools import takewhile

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.job.attempt_record import size_reached
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.learning.report import AttemptReport, AttemptResult
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.pod import POD_ENFORCEMENT
from mulligan.engine.spec.quantities import MEMORY


def _finish(attempt: Attempt) -> float:
    return attempt.finished_at.timestamp() if attempt.finished_at else 0


def report_of(record: JobRecord, spec: JobSpec, result: AttemptResult, *, ran_out: bool) -> AttemptReport:
    *earlier, last = record.attempts
    nodes = tuple(dict.fromkeys(each.node for each in last.replicas)) if last.replicas else (last.node,)
    # A failure before `mulligan retry` blames no node: its owner has likely mended something since.
    this_life = takewhile(lambda each: each.decision in (Decision.RETRY, Decision.REQUEUE), reversed(earlier))
    blames = {
        each.node: _finish(each)
        for each in reversed(list(this_life))
        if each.decision is Decision.RETRY
        and each.node not in nodes
        and (each.memory_bytes, each.time_limit_seconds) == (last.memory_bytes, last.time_limit_seconds)
    }
    return AttemptReport(
        queue=record.queue,
        template=spec.template_name,
        policy=spec.retry_policy,
        index=record.index,
        attempt=last.number,
        result=result,
        finished_at=_finish(last),
        seconds=max(_finish(last) - last.started_at.timestamp(), 0) if last.started_at else 0,
        request=spec.resources[MEMORY],
        peak=last.peak_memory_bytes,
        may_miss_peak=bool(last.peak_memory_bytes) and last.memory_enforcement == POD_ENFORCEMENT,
        outgrew=size_reached(last) if ran_out and not earlier else None,
        was_elastic=last.memory_limit_bytes is not None,
        nodes=nodes if result == "Succeeded" else (),
        blames=blames if result == "Succeeded" else {},
    )


def pack_report(
    record: JobRecord, spec: JobSpec, outcomes: Sequence[Outcome], first: int
) -> AttemptReport | None:
    """Report the indices that succeeded, from position `first` on. Each of the others reports for itself."""
    if not (good := [each for each in outcomes if each.succeeded]):
        return None
    seconds = [
        (each.finished_at - each.started_at).total_seconds()
        for each in good
        if each.started_at and each.finished_at
    ]
    return report_of(record, spec, "Succeeded", ran_out=False).but(
        runs=len(good),
        indices=tuple(spec.index_ranges[at] for at, each in enumerate(outcomes, first) if each.succeeded),
        seconds=max(sum(seconds) / len(good), 0),
        peak=max(each.peak_memory or 0 for each in good) or None,
        may_miss_peak=good[0].enforcement == POD_ENFORCEMENT,
        blames={},
    )
