"""Compares attempts with their job's request, and finds what a checkpoint kept of those that failed."""

from collections.abc import Iterable, Iterator, Sequence

from mulligan.engine.attempt.pack import PackedRun
from mulligan.engine.job.attempt_record import memory_held, size_reached, with_growth
from mulligan.engine.job.record import Attempt
from mulligan.engine.learning.savings import Savings
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.categories import OOM
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import CPU, MEMORY

_GIBIBYTE = 1 << 30


def savings_of(attempt: Attempt, spec: JobSpec, now: float, *, has_succeeded: bool) -> Savings:
    if not attempt.started_at:
        return Savings()
    end = attempt.finished_at.timestamp() if attempt.finished_at else now
    seconds = max(end - attempt.started_at.timestamp(), 0)
    request, held = spec.resources[MEMORY], memory_held(attempt)
    if attempt.subcategory == Ending.RECLAIMED or (
        attempt.category == OOM and size_reached(attempt) < request
    ):
        # With all that it had asked for, the job would not have spent this attempt.
        request = 0
    scale = seconds * spec.replicas / _GIBIBYTE
    cpu = 0 if attempt.cpu_seconds is None else spec.resources[CPU] / 1000 * seconds * spec.replicas
    limit = (attempt.time_limit_seconds or 0) if has_succeeded else 0
    return Savings(
        memory=round(request * scale, 6),
        memory_saved=round((request - held) * scale, 6),
        memory_over=round(max(held - request, 0) * scale, 6),
        cpu=round(cpu, 3),
        cpu_unused=round(max(cpu - (attempt.cpu_seconds or 0), 0), 3),
        time_limit=limit,
        time_limit_unused=round(max(limit - max(seconds - (attempt.paused_seconds or 0), 0), 0), 3),
    )


def savings_of_pack(runs: Iterable[PackedRun], spec: JobSpec) -> Savings:
    worked = ended_in(
        (each for each in runs if each.outcome.succeeded and not each.outcome.cached_from), spec
    )
    return Savings.total(savings_of(each, spec, 0, has_succeeded=True) for each in worked)


def ended_in(runs: Iterable[PackedRun], spec: JobSpec) -> Iterator[Attempt]:
    """Yield the attempts of the indices that succeeded or were cancelled. The others become jobs."""
    for run in runs:
        if not (outcome := run.outcome).failure:
            attempt = Attempt(
                number=1,
                node=run.node,
                memory_bytes=run.growth.request if run.growth else run.memory,
                memory_limit_bytes=run.growth.ceiling if run.growth else None,
                booked_memory_bytes=run.memory if run.growth and run.growth.is_elastic else None,
                memory_enforcement=outcome.enforcement,
                peak_memory_bytes=outcome.peak_memory,
                cpu_seconds=outcome.cpu_seconds,
                mean_booking_bytes=outcome.mean_booking,
                paused_seconds=outcome.paused_seconds,
                time_limit_seconds=spec.time_limit,
                started_at=outcome.started_at,
                finished_at=outcome.finished_at,
            )
            yield with_growth(attempt, run.growth)


def shares_kept(attempts: Sequence[Attempt]) -> list[float]:
    """Return the share of each attempt that came before the checkpoint which the next one began with.

    An attempt that was lost or handed back does not say what it found, so the one after it is heard.
    """
    shares, saved_at = [], None
    for each in reversed(attempts):
        share = 0.0
        if saved_at and each.started_at and each.finished_at and each.finished_at > each.started_at:
            share = min(max((saved_at - each.started_at) / (each.finished_at - each.started_at), 0), 1)
        shares.append(share)
        if each.checkpoint_saved_at or each.cpu_seconds is not None:
            saved_at = each.checkpoint_saved_at
    return shares[::-1]
