"""Counts the bytes that the pool's jobs would take in a snapshot, so that it can turn one away in time."""

from collections.abc import Iterable

from mulligan.engine.model import json_bytes
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.saved_state import resources_but_memory
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.node import MOST_GPUS
from mulligan.engine.spec.quantities import GPU

MOST_JOB_BYTES = 16 << 20
# The numbers in a job's rows.
_JOB_BYTES, _PLACEMENT_BYTES, _GPU_BYTES = 125, 8, 4
_TERMS_BYTES, _REPORT_BYTES = 130, 120


class ByteBudget:
    """A count of the jobs' bytes. A text that jobs share, such as a set's name or a shape, counts once."""

    def __init__(self) -> None:
        self.used = 0
        self._jobs: dict[str, tuple[int, tuple[str, ...]]] = {}
        # Each with the one copy of it that is kept, and the number of its users.
        self._shared: dict[str, tuple[str, int]] = {}

    @property
    def is_overdrawn(self) -> bool:
        return self.used > MOST_JOB_BYTES

    def count_waiter(self, job: str, shape: Shape, names: Iterable[str]) -> None:
        """Count a waiting job with room for its placements, since it cannot be turned away once it runs."""
        shared = shape.model_dump_json(), *names
        is_elastic = bool(shape.growth and shape.growth.is_elastic)
        self._count(job, shape.replicas, shape.resources.get(GPU, 0), shared, has_reports=is_elastic)

    def count_booking(self, booking: Booking) -> None:
        asked = booking.asked.model_dump_json() if booking.asked else ""
        shared = booking.queue, booking.job_set, resources_but_memory(booking), asked, *booking.preempted
        growth = booking.growth
        self._count(
            booking.job,
            len(booking.placements),
            booking.resources.get(GPU, 0),
            shared,
            has_reports=bool(growth and (growth.terms.is_elastic or any(map(any, growth.placements)))),
        )

    def release(self, job: str) -> None:
        own, shared = self._jobs.pop(job, (0, ()))
        self.used -= own
        for text in shared:
            kept, users = self._shared.pop(text)
            if users > 1:
                self._shared[kept] = kept, users - 1
            else:
                self.used -= json_bytes(text)

    def _count(
        self, job: str, placements: int, gpus: int, shared: Iterable[str], *, has_reports: bool
    ) -> None:
        self.release(job)
        own = (
            json_bytes(job) + _JOB_BYTES + placements * (_PLACEMENT_BYTES + min(gpus, MOST_GPUS) * _GPU_BYTES)
        )
        if has_reports:
            own += _TERMS_BYTES + placements * (json_bytes(job) + _REPORT_BYTES)
        self._jobs[job] = own, tuple(map(self._share, shared))
        self.used += own

    def _share(self, text: str) -> str:
        kept, users = self._shared.get(text, (text, 0))
        self._shared[kept] = kept, users + 1
        self.used += 0 if users else json_bytes(text)
        return kept
