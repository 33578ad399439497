"""Capacity that a job has been granted."""

from typing import NamedTuple

from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import Amounts


class Seat(NamedTuple):
    """Where one replica runs."""

    node: str
    gpus: tuple[int, ...] = ()


class Booking(NamedTuple):
    job: str
    queue: str
    job_set: str
    # Of each seat.
    resources: Amounts
    seats: tuple[Seat, ...]
    since: float
    # Kept only if the memory was learned.
    asked: Shape | None = None
