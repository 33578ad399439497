"""The running jobs that may be preempted, and the room that is claimed while victims stop."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from sortedcontainers import SortedList

from mulligan.engine.scheduling.backlog import WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.queues import Queue, add_to
from mulligan.engine.spec.quantities import Amounts

# The least urgent comes first, and of those the youngest.
_Place = tuple[float, float, str]


class PreemptibleJobs:
    """The jobs that may be preempted, kept so that likely victims are found without a scan."""

    def __init__(self) -> None:
        # The jobs by leaf, and then by rough size, so that a rare large job is not hidden behind small ones.
        self._lists: dict[Queue, dict[Hashable, SortedList[_Place]]] = {}
        self._places: dict[str, tuple[Queue, Hashable, _Place]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def __contains__(self, job: str) -> bool:
        return job in self._places

    @property
    def queues(self) -> list[Queue]:
        return list(self._lists)

    def add(self, booking: Booking, leaf: Queue) -> None:
        size = tuple(sorted((name, amount.bit_length()) for name, amount in booking.resources.items()))
        place = -booking.priority, -booking.since, booking.job
        self._lists.setdefault(leaf, {}).setdefault(size, SortedList()).add(place)
        self._places[booking.job] = leaf, size, place

    def discard(self, job: str) -> None:
        if not (found := self._places.pop(job, None)):
            return
        leaf, size, place = found
        self._lists[leaf][size].remove(place)
        if not self._lists[leaf][size]:
            del self._lists[leaf][size]
        if not self._lists[leaf]:
            del self._lists[leaf]

    def by_size(self, leaf: Queue, less_urgent_than: float) -> list[Iterator[str]]:
        """List a leaf's less urgent jobs, with one iterator for each rough size. None of them is empty."""
        return [
            (job for _, _, job in places.irange(maximum=(-less_urgent_than, -float("inf"), "")))
            for places in self._lists.get(leaf, {}).values()
            if -places[0][0] > less_urgent_than
        ]


@dataclass(slots=True, eq=False)
class Claim:
    waiter: WaitingJob
    # Replicas per node.
    nodes: dict[Node, int]
    # What is held for each replica. It takes a node's free room below zero until the victims have stopped.
    held: Amounts = field(default_factory=dict)

    def hold(self, fleet: NodeSet) -> None:
        self.held = self.waiter.set_group.group.shape.resources
        self._count(fleet, +1)

    def let_go(self, fleet: NodeSet) -> None:
        self._count(fleet, -1)
        self.held = {}

    def _count(self, fleet: NodeSet, times: int) -> None:
        for queue in self.waiter.set_group.group.queue.path:
            add_to(queue.held, self.held, sum(self.nodes.values()) * times)
        for node, replicas in self.nodes.items():
            fleet.take(node, self.held, replicas * times)
