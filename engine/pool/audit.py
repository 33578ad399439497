"""When to look up the jobs that hold room, in case one was terminated and so never released it."""

from collections.abc import Mapping
from dataclasses import dataclass

from mulligan.engine.scheduling.bookings import Booking

AUDIT_INTERVAL = 120.0
_LONGEST_INTERVAL = 3600.0
_MOST_AUDITED = 500


@dataclass
class AuditSchedule:
    # 0 while no job holds room.
    next_at: float = 0
    # The last job of an audit that is under way.
    cursor: str = ""

    def note_grant(self, now: float) -> None:
        self.next_at = min(self.next_at, now + AUDIT_INTERVAL)

    def due(self, bookings: Mapping[str, Booking], now: float) -> list[str]:
        if not bookings:
            self.next_at = 0
        elif not self.next_at:
            self.next_at = now + AUDIT_INTERVAL
        elif now >= self.next_at:
            old = (job for job, booking in bookings.items() if now - booking.since >= AUDIT_INTERVAL / 2)
            jobs = sorted(job for job in old if job > self.cursor)[:_MOST_AUDITED]
            has_more = len(jobs) == _MOST_AUDITED
            self.cursor = jobs[-1] if has_more else ""
            self.next_at = now + (AUDIT_INTERVAL / 12 if has_more else _interval(bookings, now))
            return jobs
        return []


def _interval(bookings: Mapping[str, Booking], now: float) -> float:
    """Return the time between audits. It grows while nothing starts, so long jobs cost next to nothing."""
    calm = now - max(booking.since for booking in bookings.values())
    return min(max(calm / 2, AUDIT_INTERVAL), _LONGEST_INTERVAL)
