"""The waiting jobs that more nodes would let start."""

import heapq
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.growth import NODE_PARTS
from mulligan.engine.scheduling.queues import Queue, add_to
from mulligan.engine.scheduling.reservations import could_host
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import MEMORY, Amounts

if TYPE_CHECKING:
    from mulligan.engine.scheduling.scheduler import Scheduler

_MOST_SHAPES = 100
# A place on a pilot is worth asking for if it will be busy for about as long as it takes to get.
WORTHWHILE_SECONDS = 20


class Demand(NamedTuple):
    shape: Shape
    # How many jobs it is worth having room for, beyond what the nodes have already.
    jobs: int
    # The time that a node must have left for one, and the time that a long one has taken.
    seconds: float = 0
    long_run: float | None = None
    # The nodes that it keeps off.
    avoided: Collection[str] = ()
    # Its job sets are backing off, so it waits even where there is room.
    is_held: bool = False

    @property
    def may_wait_beside_room(self) -> bool:
        return self.is_held or self.shape.replicas > 1

    @property
    def room(self) -> Amounts:
        """What one replica takes of a pilot. A node with elastic jobs keeps a part of itself for growth."""
        shape = self.shape
        if not (shape.growth and shape.growth.is_elastic):
            return shape.resources
        return shape.resources | {MEMORY: -(-shape.memory * NODE_PARTS // (NODE_PARTS - 1))}


def demands_of(scheduler: "Scheduler") -> list[Demand]:
    """List what waits for room, in the order in which it would start. Call this after a whole pass."""
    backlog, feasibility = scheduler.backlog, scheduler.feasibility
    first = heapq.nsmallest(
        _MOST_SHAPES, backlog.groups.values(), key=lambda each: backlog.first_of(each).rank
    )
    promised: dict[Queue, Amounts] = {}
    demands = []
    for group in first:
        if (avoided := feasibility.avoided_by(group)) is None:
            continue
        jobs = sum(len(each.heap) for each in group.set_groups.values())
        if (long_run := feasibility.long_run_of(group)) is not None:
            worthwhile = math.ceil(jobs * long_run / WORTHWHILE_SECONDS)
            jobs = (
                min(jobs, worthwhile - _places_for(group, avoided, scheduler)) if worthwhile < jobs else jobs
            )
        if (jobs := min(jobs, _allowance(group, promised))) > 0:
            for queue in group.queue.path:
                add_to(promised.setdefault(queue, {}), group.total, jobs)
            demands.append(
                Demand(group.shape, jobs, feasibility.seconds_for(group), long_run, avoided, not group.ready)
            )
    return demands


def _places_for(group: ShapeGroup, avoided: Collection[str], scheduler: "Scheduler") -> int:
    """Count the places that will soon be free again, going by the jobs that have only just taken them."""
    since, places = scheduler.feasibility.now - WORTHWHILE_SECONDS, 0
    for node in scheduler.fleet.nodes.values():
        if node.jobs and could_host(node, group.shape, avoided):
            room = dict(node.free)
            for booking in map(scheduler.bookings.__getitem__, node.jobs):
                add_to(room, booking.resources_on(node.name), booking.since > since)
            places += copies(group.shape.resources, room)
    return places // group.shape.replicas


def _allowance(group: ShapeGroup, promised: dict[Queue, Amounts]) -> int:
    """Return how many more of the group's jobs the limits of its queues would let run."""
    return min(
        copies(
            {name: amount for name, amount in group.total.items() if name in queue.limit},
            {
                name: limit - queue.used.get(name, 0) - promised.get(queue, {}).get(name, 0)
                for name, limit in queue.limit.items()
            },
        )
        for queue in group.queue.path
    )
