"""Makes an attempt's curve from what its node kept, and from its record."""

from collections.abc import Sequence

from mulligan.engine import names
from mulligan.engine.attempt.kept_use import KeptUse
from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve, UsePoint
from mulligan.engine.attempt.use_stretches import Stretch, with_peak
from mulligan.engine.job.attempt_record import memory_held, size_reached
from mulligan.engine.job.record import Attempt, JobRecord, Record, Replica
from mulligan.engine.job.state import State

# A node keeps no curve of an attempt that ends before its first sample, which comes at about a second.
_NEVER_SAMPLED, _MAYBE_NEVER_SAMPLED = 1.0, 3.0


def running_attempt(record: Record) -> Attempt | None:
    is_running = record.state is State.RUNNING and record.attempts and not record.attempts[-1].finished_at
    return record.attempts[-1] if is_running else None


def with_current_use(record: JobRecord, uses: Sequence[CurrentUse]) -> JobRecord:
    """Give a running attempt its peak and cpu time so far. A gang has them only if all its replicas do."""
    if not (attempt := running_attempt(record)):
        return record
    peaks = {each.rank: each.peak_memory_bytes for each in uses}
    if attempt.replicas:
        replicas = tuple(each.but(peak_memory_bytes=peaks.get(each.rank)) for each in attempt.replicas)
        attempt = attempt.but(replicas=replicas)
    if len(uses) == len(attempt.replicas or (attempt,)):
        times = [each.cpu_seconds for each in uses if each.cpu_seconds is not None]
        cpu_seconds = round(sum(times), 2) if len(times) == len(uses) else None
        attempt = attempt.but(peak_memory_bytes=max(peaks.values()), cpu_seconds=cpu_seconds)
    return record.but(attempts=(*record.attempts[:-1], attempt))


def _replica(record: JobRecord, attempt: Attempt, rank: int) -> Attempt | Replica | None:
    if attempt.replicas:
        return attempt.replicas[rank]
    # A long record drops the replicas of its oldest attempts, whose peak is then of any rank.
    return None if record.attempts[-1].replicas else attempt


def _seconds(replica: Attempt | Replica | None) -> float | None:
    if not (replica and replica.started_at and replica.finished_at):
        return None
    return max((replica.finished_at - replica.started_at).total_seconds(), 0)


def may_have_curve(record: JobRecord, number: int, rank: int) -> bool:
    """Whether a node may have kept a curve. In a pack, each index has its own."""
    seconds = _seconds(_replica(record, record.attempts[number - 1], rank))
    is_brief = seconds is not None and seconds < _NEVER_SAMPLED
    is_cached = bool(record.cached_from) and number == len(record.attempts)
    return not (is_brief or is_cached or names.is_pack_id(record.id))


def curve_of(record: JobRecord, number: int, rank: int, kept: KeptUse | None) -> UseCurve:
    """Make a curve whose highest point is the record's peak, once that is known."""
    attempt = record.attempts[number - 1]
    replica, stretches = _replica(record, attempt, rank), kept.stretches if kept else []
    if replica and (peak := replica.peak_memory_bytes) and (seconds := _seconds(replica)) is not None:
        if stretches:
            stretches = _up_to_peak(stretches, peak, seconds, is_whole=bool(kept and kept.has_ended))
        elif seconds < _MAYBE_NEVER_SAMPLED:
            cpu_seconds = None if attempt.replicas else attempt.cpu_seconds
            cpu = round(cpu_seconds / seconds, 3) if seconds and cpu_seconds is not None else None
            held = memory_held(attempt)
            limit = max(size_reached(attempt), held)
            stretches = [
                Stretch(round(seconds, 3), peak, limit, held, cpu, paused=bool(attempt.paused_seconds))
            ]
    points = tuple(UsePoint(**each._asdict()) for each in stretches)
    now = kept.current(rank) if kept and attempt is running_attempt(record) else None
    return UseCurve(job=record.id, attempt=number, rank=rank, points=points, now=now)


def _up_to_peak(stretches: list[Stretch], peak: int, seconds: float, *, is_whole: bool) -> list[Stretch]:
    last, highest = stretches[-1], max(each.memory_bytes for each in stretches)
    if highest < peak and seconds > last.seconds and not is_whole:
        # The curve's end was never written, and the peak came in that.
        limit, booked = max(last.limit_bytes, peak), max(last.booked_bytes, peak)
        return [*stretches, Stretch(round(seconds, 2), peak, limit, booked)]
    return with_peak(stretches, peak)
