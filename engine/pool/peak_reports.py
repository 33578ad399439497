"""Takes nodes' reports of growing attempts to their bookings."""

from collections.abc import Iterator

from mulligan.engine.pool.messages import PeakReport
from mulligan.engine.scheduling.scheduler import Scheduler


class PeakReports:
    def __init__(self, scheduler: Scheduler, last_seen: dict[str, tuple[int, int]]) -> None:
        self._scheduler, self._last_seen = scheduler, last_seen
        # A node reports a change once. So a new pool keeps these until their jobs have stated themselves.
        self._early: dict[str, dict[tuple[int, int], PeakReport]] = {}

    def add(self, report: PeakReport, *, may_be_early: bool) -> None:
        if report.job in self._scheduler.bookings and self._last_seen[report.job][1] == report.attempt:
            self._scheduler.growth.note_use(report.job, report.rank, report.use)
        elif may_be_early:
            peaks = self._early.setdefault(report.job, {})
            known = peaks.get((report.attempt, report.rank), report)
            peaks[report.attempt, report.rank] = report.but(**known.use.merged(report.use)._asdict())

    def apply_early(self, job: str) -> None:
        for report in self._early.pop(job, {}).values():
            self.add(report, may_be_early=False)

    def drop_early(self) -> None:
        self._early.clear()

    def all(self) -> Iterator[PeakReport]:
        for job, booking in self._scheduler.bookings.items():
            if not booking.growth:
                continue
            for rank, use in enumerate(booking.growth.placements):
                if any(use):
                    attempt = self._last_seen[job][1]
                    yield PeakReport(job=job, attempt=attempt, rank=rank, **use._asdict())
        for peaks in self._early.values():
            yield from peaks.values()
