"""Which running jobs may be preempted and for which queues, and the room that is claimed meanwhile."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from sortedcontainers import SortedList

from mulligan.engine.scheduling.backlog import WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.queues import WHOLE_FLEET, Queue, QueueTree, add_to
from mulligan.engine.spec.quantities import Amounts

# The least urgent comes first, and of those the youngest.
_Place = tuple[float, float, str]
_WEIGHT_SCALE = 10**21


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


class Entitlements:
    """The queues' shares during one search, with the preemptions that are under way counted as done."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._pending: dict[Queue, Amounts] = defaultdict(dict)
        self._shares: dict[Queue, int] = {}
        self._fair_shares: dict[Queue, int] = {tree.root: WHOLE_FLEET}
        self._active_children: dict[Queue | None, list[Queue]] = defaultdict(list)
        for queue in (*tree.branches.values(), *tree.leaves.values()):
            if queue.running or queue.waiting:
                self._active_children[queue.parent].append(queue)

    def expect(self, leaf: Queue, amounts: Amounts, times: int) -> None:
        for queue in leaf.path:
            add_to(self._pending[queue], amounts, times)
            self._shares.pop(queue, None)

    def may_take(self, taker: Queue, giver: Queue, preemptible_demand: Amounts | None = None) -> bool:
        """Whether a leaf may preempt another, judged where they fork. A preemptible one gives its demand."""
        pairs = zip(reversed(taker.path), reversed(giver.path), strict=False)
        mine, theirs = next(pair for pair in pairs if pair[0] is not pair[1])
        if self._share(theirs) <= self._fair_share(theirs) or self._share(mine) >= self._fair_share(mine):
            return False
        # A job that could be preempted in its turn must leave things more even, so no two take turns.
        return (
            not preemptible_demand
            or self._share(mine, preemptible_demand) * mine.factor < self._share(theirs) * theirs.factor
        )

    def _share(self, queue: Queue, more: Amounts | None = None) -> int:
        if not more and queue in self._shares:
            return self._shares[queue]
        used = dict(queue.used)
        add_to(used, self._pending[queue])
        add_to(used, more or {})
        share = self._tree.share_of(used)
        return share if more else self._shares.setdefault(queue, share)

    def _fair_share(self, queue: Queue) -> int:
        if queue not in self._fair_shares:
            assert queue.parent
            self._divide(queue.parent)
        return self._fair_shares[queue]

    def _divide(self, parent: Queue) -> None:
        """Divide a queue's share by weight. What a child with no waiting job leaves goes to the others."""
        left = max(self._fair_share(parent), self._share(parent))
        weights = {queue: _WEIGHT_SCALE // queue.factor for queue in self._active_children[parent]}
        total = sum(weights.values())
        for queue in sorted(weights, key=lambda each: self._share(each) * each.factor):
            part = self._fair_shares[queue] = left * weights[queue] // total
            if not queue.waiting and self._share(queue) < part:
                left, total = left - self._share(queue), total - weights.pop(queue)
        self._fair_shares |= {queue: left * weight // total for queue, weight in weights.items()}
