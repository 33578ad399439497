"""Capacity that a job has been granted."""

from typing import NamedTuple

from mulligan.engine.scheduling.growth import GrowingBooking, PlacementUse
from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import MEMORY, Amounts


class Placement(NamedTuple):
    """Where one replica runs."""

    node: str
    gpus: tuple[int, ...] = ()


class Booking(NamedTuple):
    job: str
    queue: str
    job_set: str
    # The resources of each placement, as it was granted.
    resources: Amounts
    placements: tuple[Placement, ...]
    since: float
    # Kept only if the memory was learned.
    asked: Shape | None = None
    growth: GrowingBooking | None = None
    priority: float = 0
    # Whether the job may be preempted, as its shape says.
    preemptible: bool | None = None
    # Jobs that were stopped for it.
    preempted: tuple[str, ...] = ()

    def resources_of(self, rank: int) -> Amounts:
        """Return what the replica of this rank holds now."""
        return self.resources | {MEMORY: self.growth.memory_of(rank)} if self.growth else self.resources

    def paused_on(self, node: str) -> list[PlacementUse]:
        """Return the use of each replica that is paused for room on a node."""
        uses = zip(self.placements, self.growth.placements, strict=True) if self.growth else ()
        return [use for placement, use in uses if placement.node == node and use.is_paused]

    def resources_on(self, node: str | None) -> Amounts:
        """Return what the job holds on one node, or with None on all its nodes."""
        total: Amounts = {}
        for rank, placement in enumerate(self.placements):
            if node in (None, placement.node):
                add_to(total, self.resources_of(rank))
        return total
