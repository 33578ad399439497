"""Makes an attempt's curve from what its node kept, and from its record."""

from mulligan.engine import names
from mulligan.engine.attempt.kept_use import KeptUse
from mulligan.engine.attempt.use_curve import UseCurve, UsePoint
from mulligan.engine.attempt.use_stretches import Stretch, with_peak
from mulligan.engine.job.attempt_record import memory_held, size_reached
from mulligan.engine.job.record import Attempt, JobRecord, Replica

# A node keeps no curve of an attempt that ends before its first sample, which comes at about a second.
_NEVER_SAMPLED, _MAYBE_NEVER_SAMPLED = 1.0, 3.0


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
    return UseCurve(job=record.id, attempt=number, rank=rank, points=points)


def _up_to_peak(stretches: list[Stretch], peak: int, seconds: float, *, is_whole: bool) -> list[Stretch]:
    last, highest = stretches[-1], max(each.memory_bytes for each in stretches)
    if highest < peak and seconds > last.seconds and not is_whole:
        # The curve's end was never written, and the peak came in that.
        limit, booked = max(last.limit_bytes, peak), max(last.booked_bytes, peak)
        return [*stretches, Stretch(round(seconds, 2), peak, limit, booked)]
    return with_peak(stretches, peak)
