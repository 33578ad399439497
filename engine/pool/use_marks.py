"""Takes nodes' reports of elastic attempts to their bookings."""

from collections.abc import Iterator

from mulligan.engine.pool.messages import UseMark
from mulligan.engine.scheduling.elastic import SeatUse
from mulligan.engine.scheduling.scheduler import Scheduler


class UseMarks:
    def __init__(self, scheduler: Scheduler, last_seen: dict[str, tuple[int, int]]) -> None:
        self._scheduler, self._last_seen = scheduler, last_seen
        # A node reports a change once. So a new pool keeps these until their jobs have stated themselves.
        self._early: dict[str, dict[tuple[int, int], UseMark]] = {}

    def add(self, mark: UseMark, *, may_be_early: bool) -> None:
        if mark.job in self._scheduler.bookings and self._last_seen[mark.job][1] == mark.attempt:
            self._scheduler.elastic.note_use(mark.job, mark.rank, SeatUse(mark.peak, mark.is_settled))
        elif may_be_early:
            marks = self._early.setdefault(mark.job, {})
            known = marks.get((mark.attempt, mark.rank), mark)
            marks[mark.attempt, mark.rank] = mark.but(
                peak=max(mark.peak, known.peak), is_settled=mark.is_settled or known.is_settled
            )

    def apply_early(self, job: str) -> None:
        for mark in self._early.pop(job, {}).values():
            self.add(mark, may_be_early=False)

    def drop_early(self) -> None:
        self._early.clear()

    def all(self) -> Iterator[UseMark]:
        for job, booking in self._scheduler.bookings.items():
            if not booking.elastic:
                continue
            for rank, use in enumerate(booking.elastic.seats):
                if any(use):
                    attempt = self._last_seen[job][1]
                    yield UseMark(
                        job=job, attempt=attempt, rank=rank, peak=use.peak, is_settled=use.is_settled
                    )
        for marks in self._early.values():
            yield from marks.values()
