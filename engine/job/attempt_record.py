"""Writes an attempt into its job's record: from its grant, its replicas' outcomes and its plan."""

from collections.abc import Sequence
from itertools import takewhile

from mulligan.engine.attempt.messages import AttemptId, Outcome, total_cpu_seconds
from mulligan.engine.job.record import Attempt, JobRecord, Replica
from mulligan.engine.job.state import State
from mulligan.engine.learning.report import AttemptReport, AttemptResult
from mulligan.engine.model import moment
from mulligan.engine.pool.messages import Grant, Notice
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import AttemptParams, Decision, Plan
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.pod import POD_ENFORCEMENT
from mulligan.engine.spec.quantities import MEMORY, disk_in

_MOST_REPLICAS_RECORDED = 2_500
_MOST_MESSAGE_CHARACTERS = 8_000


def with_new_attempt(
    record: JobRecord, grant: Grant, params: AttemptParams, memory_reason: str | None, now: float
) -> JobRecord:
    replicas = tuple(
        Replica(rank=rank, node=placement.node) for rank, placement in enumerate(grant.placements)
    )
    attempt = Attempt(
        number=grant.attempt,
        node=grant.placements[0].node,
        memory_bytes=grant.growth.request if grant.growth else grant.memory,
        runtime=grant.runtime,
        memory_limit_bytes=grant.growth.ceiling if grant.growth else None,
        booked_memory_bytes=grant.memory if grant.growth and grant.growth.is_elastic else None,
        memory_reason=memory_reason,
        disk_bytes=disk_in(params.shape.resources) or None,
        start_window_seconds=params.start_window,
        time_limit_seconds=params.time_limit,
        started_at=moment(now),
        replicas=replicas if len(replicas) > 1 else None,
        gpu_ids=grant.placements[0].gpus or None,
        preempted=grant.preempted or None,
    )
    attempts = [*record.attempts, attempt]
    if (oldest := len(attempts) - 1 - _MOST_REPLICAS_RECORDED // len(replicas)) >= 0:
        attempts[oldest] = attempts[oldest].but(replicas=None)
    return record.but(attempts=tuple(attempts))


def with_plan(attempt: Attempt, plan: Plan) -> Attempt:
    return attempt.but(
        decision=plan.decision,
        delay_seconds=plan.delay,
        policy=plan.policy,
        rule=plan.rule,
        retries_left=plan.retries_left,
        round=plan.round,
    )


def deciding_rank(outcomes: dict[int, Outcome]) -> int:
    """Return the first replica to fail, except that a plain exit yields to any other cause.

    When one replica is killed or lost its peers often crash, and may be heard from sooner.
    """

    def precedence(rank: int) -> tuple[bool, bool, float]:
        outcome = outcomes[rank]
        finished = outcome.finished_at.timestamp() if outcome.finished_at else 0
        return not outcome.failure, outcome.ending is Ending.EXITED, finished

    return min(outcomes, key=precedence)


def with_outcomes(attempt: Attempt, outcomes: dict[int, Outcome], rank: int, node: str) -> Attempt:
    outcome, failure = outcomes[rank], outcomes[rank].failure
    replicas = attempt.replicas and tuple(
        replica.but(
            exit_code=outcomes[replica.rank].exit_code,
            peak_memory_bytes=outcomes[replica.rank].peak_memory,
            started_at=outcomes[replica.rank].started_at,
            finished_at=outcomes[replica.rank].finished_at,
        )
        for replica in attempt.replicas
    )
    bookings = [each.mean_booking for each in outcomes.values() if each.mean_booking]
    message = " ".join(filter(None, (outcome.message, failure.hint if failure else None)))
    return attempt.but(
        node=node if failure else attempt.node,
        peak_memory_bytes=max(
            (each.peak_memory for each in outcomes.values() if each.peak_memory), default=None
        ),
        cpu_seconds=total_cpu_seconds(outcomes.values()),
        was_entered=any(each.was_entered for each in outcomes.values()),
        mean_booking_bytes=sum(bookings) // len(bookings) if len(bookings) == len(outcomes) else None,
        paused_seconds=max(each.paused_seconds or 0 for each in outcomes.values()) or None,
        # A replica that started late may have found what another had just saved.
        checkpoint_saved_at=min(
            filter(None, (each.checkpoint_saved_at for each in outcomes.values())), default=None
        ),
        memory_enforcement=outcome.enforcement,
        exit_code=outcome.exit_code,
        category=failure.category if failure else None,
        subcategory=failure.subcategory if failure else None,
        message=message[:_MOST_MESSAGE_CHARACTERS] or None,
        error=outcome.error,
        scratch=outcomes[rank if failure else 0].scratch,
        started_at=min(
            (each.started_at for each in outcomes.values() if each.started_at), default=attempt.started_at
        ),
        finished_at=max(each.finished_at for each in outcomes.values() if each.finished_at),
        replicas=replicas,
    )


def with_stop_notice(attempt: Attempt, notice: Notice | None) -> Attempt:
    """Record who preempted or requeued an attempt, unless it ended by itself before the stop arrived."""
    if not notice or attempt.subcategory not in (Ending.PREEMPTED, Ending.REQUEUED):
        return attempt
    return attempt.but(preempted_by=notice.preempted_by, requeued_by=notice.by)


def with_growth(attempt: Attempt, terms: GrowthTerms | None) -> Attempt:
    """Record whether an ended attempt grew, and its mean booking if elastic. A pod keeps its first."""
    if terms and size_reached(attempt) > attempt.memory_bytes:
        attempt = attempt.but(grew_from_bytes=attempt.memory_bytes)
    if not (terms and terms.is_elastic) or attempt.memory_enforcement == POD_ENFORCEMENT:
        return attempt if attempt.grew_from_bytes else attempt.but(mean_booking_bytes=None)
    estimate = terms.mean_booking(attempt.peak_memory_bytes or 0, seconds_of(attempt) or 0)
    return attempt.but(booked_memory_bytes=attempt.mean_booking_bytes or estimate)


def memory_held(attempt: Attempt) -> int:
    """Return an attempt's mean booking. Where that was not measured, one that grew did so at once."""
    if booked := attempt.booked_memory_bytes or attempt.mean_booking_bytes:
        return booked
    terms = GrowthTerms.only_rising(attempt.memory_bytes, attempt.memory_limit_bytes or attempt.memory_bytes)
    return terms.booking_for(attempt.peak_memory_bytes or 0, is_settled=False)


def size_reached(attempt: Attempt) -> int:
    """Return the memory that an attempt which ran out of it is judged to have had."""
    limit = attempt.memory_limit_bytes or attempt.memory_bytes
    return max(attempt.memory_bytes, min(attempt.peak_memory_bytes or 0, limit))


def is_wanted(record: JobRecord, attempt: AttemptId, node: str) -> bool:
    """Whether the job wants this attempt on this node. A Reset or restore may reuse its number elsewhere."""
    if record.state is not State.RUNNING or (latest := record.attempts[-1]).number != attempt.number:
        return False
    nodes = [replica.node for replica in latest.replicas or ()] or [latest.node]
    # A record that is nearly full may have left its replicas out.
    return attempt.rank >= len(nodes) or nodes[attempt.rank] == node


def is_yet_to_come(record: JobRecord, attempt: AttemptId) -> bool:
    """Whether the job has not reached this attempt, as after a restore. It may still ask how that ended."""
    return not record.attempts or record.attempts[-1].number < attempt.number


def seconds_of(attempt: Attempt) -> float | None:
    """Return how long an attempt ran, or None until it has ended."""
    start, end = attempt.started_at, attempt.finished_at
    return max(round((end - start).total_seconds(), 2), 0) if start and end else None


def stopping(preempted_by: str | None, requeued_by: str | None) -> str:
    why = f"to make room for {preempted_by}" if preempted_by else f"since {requeued_by} requeued it"
    return f"It is being stopped, {why}."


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
        and each.disk_bytes == last.disk_bytes
    }
    took = _finish(last) - last.started_at.timestamp() if last.started_at else 0
    return AttemptReport(
        queue=record.queue,
        template=spec.template_name,
        policy=spec.retry_policy,
        index=record.index,
        attempt=last.number,
        result=result,
        finished_at=_finish(last),
        seconds=max(took - (last.paused_seconds or 0), 0),
        request=spec.resources[MEMORY],
        peak=None if last.was_entered else last.peak_memory_bytes,
        may_miss_peak=bool(last.peak_memory_bytes) and last.memory_enforcement == POD_ENFORCEMENT,
        outgrew=size_reached(last) if ran_out and not (earlier or last.was_entered) else None,
        was_elastic=last.is_elastic,
        nodes=nodes if result == "Succeeded" else (),
        blames=blames if result == "Succeeded" else {},
    )


def pack_report(
    record: JobRecord, spec: JobSpec, outcomes: Sequence[Outcome], first: int
) -> AttemptReport | None:
    """Report the indices that succeeded, from position `first` on. Each of the others reports for itself."""
    if not (good := [each for each in outcomes if each.succeeded and not each.cached_from]):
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
        peak=max((each.peak_memory or 0 for each in good if not each.was_entered), default=0) or None,
        may_miss_peak=good[0].enforcement == POD_ENFORCEMENT,
        blames={},
    )
