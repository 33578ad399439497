"""Holds capacity for a job that smaller ones keep passing."""

import heapq
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from mulligan.engine.scheduling.backlog import WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.node_set import Node, NodeSet, suits
from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import CPU, MEMORY, Amounts

_NODES_COMPARED = 32
# Another node must look this many times better than one that is already being emptied.
_LOYALTY = 4


def scarce_part(amounts: Mapping[str, int]) -> Amounts:
    return {resource: amount for resource, amount in amounts.items() if resource not in (CPU, MEMORY)}


@dataclass(slots=True, eq=False)
class Reservation:
    waiter: WaitingJob
    # Replicas per node.
    nodes: dict[Node, int]
    made_at: float
    review_at: float
    held_on_nodes: Amounts = field(default_factory=dict)
    held_in_queue: Amounts = field(default_factory=dict)

    def hold(self, fleet: NodeSet) -> None:
        """Hold room in stages, so that a long wait for one thing does not idle the others.

        First comes the queue's allowance of GPUs and the like, then those on the nodes, then the allowance of
        cpu and memory, and only then the nodes' cpu and memory.
        """
        group = self.waiter.set_group.group
        scarce, scarce_total = scarce_part(group.shape.resources), scarce_part(group.total)
        self.held_in_queue, self.held_on_nodes = scarce_total, {}
        if not any(group.queue.short_of(scarce_total)):
            self.held_on_nodes = scarce
            if all(copies(scarce, node.free) >= replicas for node, replicas in self.nodes.items()):
                self.held_in_queue = group.total
                if not any(group.queue.short_of(group.total)):
                    self.held_on_nodes = group.shape.resources
        self._count(fleet, +1)

    def review(
        self, avoid: Collection[str], fleet: NodeSet, bookings: Mapping[str, Booking], now: float
    ) -> None:
        """Choose nodes again, in case a long job is in the way. Reviews thin out, so the choice settles."""
        self.nodes = (
            choose_nodes(self.waiter.set_group.group.shape, avoid, fleet, bookings, now, self.nodes)
            or self.nodes
        )
        self.review_at = now + (now - self.made_at)

    def let_go(self, fleet: NodeSet) -> None:
        self._count(fleet, -1)
        self.held_in_queue, self.held_on_nodes = {}, {}

    def _count(self, fleet: NodeSet, times: int) -> None:
        for queue in self.waiter.set_group.group.queue.path:
            add_to(queue.held, self.held_in_queue, times)
        for node, replicas in self.nodes.items():
            fleet.take(node, self.held_on_nodes, replicas * times)


def could_host(node: Node, shape: Shape, avoid: Collection[str]) -> bool:
    return bool(
        node.spec
        and copies(shape.resources, node.spec.offered)
        and node.free_placements
        and node.name not in avoid
        and suits(shape, node)
    )


def choose_nodes(
    shape: Shape,
    avoid: Collection[str],
    fleet: NodeSet,
    bookings: Mapping[str, Booking],
    now: float,
    held: Collection[Node] = (),
) -> dict[Node, int] | None:
    """Choose the nodes likely to have room soonest, or None if the open nodes could not hold the shape."""

    def shortfall(node: Node) -> tuple[int, str]:
        lacking = (
            (need - node.free.get(each, 0)) * 1000 // need for each, need in shape.resources.items() if need
        )
        return max(0, *lacking), node.name

    hosts = (node for node in fleet.nodes.values() if could_host(node, shape, avoid))
    nearest = heapq.nsmallest(_NODES_COMPARED + shape.replicas, hosts, key=shortfall)
    places = [
        (wait / (_LOYALTY if node in held else 1), shortfall(node), node)
        for node in nearest
        for wait in _waits(node, shape, bookings, now)
    ]
    if len(places) < shape.replicas:
        return None
    chosen: dict[Node, int] = {}
    for _, _, node in heapq.nsmallest(shape.replicas, places, key=lambda place: place[:2]):
        chosen[node] = chosen.get(node, 0) + 1
    return chosen


def _waits(node: Node, shape: Shape, bookings: Mapping[str, Booking], now: float) -> list[float]:
    """Return, for each replica that the node could take, how long the oldest job in its way has run.

    Run times are unknown, and a job that has run long is likely to run longer.
    """
    assert node.spec
    most = min(copies(shape.resources, node.spec.offered), node.placements, shape.most_per_node)
    free = dict(node.free)
    waits = [0.0] * min(copies(shape.resources, free), most)
    for job in reversed(node.jobs):
        if len(waits) == most:
            break
        add_to(free, bookings[job].resources_on(node.name))
        waits += [now - bookings[job].since] * (min(copies(shape.resources, free), most) - len(waits))
    # What is still missing is held by another reservation.
    return waits + [float("inf")] * (most - len(waits))
