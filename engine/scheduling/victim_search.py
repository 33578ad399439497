"""Finds where one waiting job could run, and who would have to stop for it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from math import comb
from typing import NamedTuple

from mulligan.engine.scheduling.backlog import WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.preemptible import Claim, Entitlements, PreemptibleJobs
from mulligan.engine.scheduling.queues import Queue, QueueTree, add_to
from mulligan.engine.scheduling.reservations import Reservation, could_host
from mulligan.engine.spec.quantities import Amounts

# Up to so many suitable nodes, all are compared. Beyond, a few are for each queue and size of victim.
_MOST_COMPARED, _COMPARED_PER_SIZE = 64, 8
_ANY_PRIORITY = -float("inf")
# Beyond this many sets to compare, a greedy choice stands. For victims of one size that is the best too.
_MOST_SETS = 300


class Victim(NamedTuple):
    work_lost: float
    job: str
    frees: Amounts


def work_lost_by(victims: Iterable[Victim]) -> float:
    return sum(each.work_lost for each in victims)


def cheapest_victims(lacking: Amounts, candidates: Iterable[Victim]) -> Sequence[Victim] | None:
    """Choose the fewest victims that free what is lacking, with the least work lost. None if none do."""
    useful = sorted(each for each in candidates if any(map(each.frees.get, lacking)))
    if not _victim_sets(useful, lacking):
        return None
    greedy = _greedy_victims(lacking, useful)
    for size in range(1, len(greedy) + 1):
        distinct = _cheapest_of_each_kind(useful, lacking, size)
        if comb(len(distinct), size) > _MOST_SETS:
            break
        if victim_sets := [each for each in combinations(distinct, size) if _victim_sets(each, lacking)]:
            return min(victim_sets, key=work_lost_by)
    return greedy


def _victim_sets(victims: Sequence[Victim], lacking: Amounts) -> bool:
    return all(sum(each.frees.get(name, 0) for each in victims) >= amount for name, amount in lacking.items())


def _greedy_victims(lacking: Amounts, cheapest_first: Sequence[Victim]) -> list[Victim]:
    def gain(victim: Victim) -> int:
        return sum(
            min(victim.frees.get(name, 0), amount) * 1000 // lacking[name] for name, amount in left.items()
        )

    left, others, chosen = dict(lacking), list(cheapest_first), list[Victim]()
    while left:
        chosen.append(best := max(others, key=gain))
        others.remove(best)
        left = {name: rest for name, amount in left.items() if (rest := amount - best.frees.get(name, 0)) > 0}
    for victim in sorted(chosen, reverse=True):
        if _victim_sets(without := [each for each in chosen if each is not victim], lacking):
            chosen = without
    return chosen


def _cheapest_of_each_kind(cheapest_first: Sequence[Victim], lacking: Amounts, most: int) -> list[Victim]:
    kept, seen = [], Counter[tuple[int, ...]]()
    for victim in cheapest_first:
        seen[kind := tuple(min(victim.frees.get(name, 0), amount) for name, amount in lacking.items())] += 1
        if seen[kind] <= most:
            kept.append(victim)
    return kept


@dataclass
class SearchScope:
    """What the searches of one pass share."""

    now: float
    fleet: NodeSet
    queues: QueueTree
    bookings: Mapping[str, Booking]
    reservations: Collection[Reservation]
    preemptible: PreemptibleJobs
    stopping: Mapping[str, str]
    entitlements: Entitlements
    # How many more jobs the searches may look at.
    steps_left: int


class VictimSearch:
    """One waiting job's search for victims, which changes nothing but its scope's steps."""

    def __init__(self, scope: SearchScope, waiter: WaitingJob, avoid: Collection[str]) -> None:
        self._scope, self._waiter, self._avoid = scope, waiter, avoid
        self._group = group = waiter.set_group.group
        self._preemptible_demand = (
            group.total if group.queue.allows_preemption_of(group.shape.preemptible) else None
        )
        self._bars: dict[Queue, float | None] = {group.queue: waiter.priority}
        # What will be free on top of what is, once all is done that has been decided so far.
        self._more_on: dict[Node, Amounts] = defaultdict(dict)
        self._more_in: dict[Queue, Amounts] = defaultdict(dict)
        self._victim_sets: dict[Node, Sequence[Victim] | None] = {}
        # The victims, with the work that each would lose.
        self.victims: dict[str, float] = {}

    def claim(self) -> Claim | None:
        """Choose victims and return the job's claim, or None if no choice would really make room."""
        scope = self._scope
        if not (scope.stopping or self._candidate_lists(scope.preemptible.queues)):
            return None
        for job in scope.stopping:
            self._count_as_free(scope.bookings[job])
        for reservation in scope.reservations:
            self._count_if_outranked(reservation)
        scope.steps_left -= len(scope.stopping) + len(scope.reservations)
        if not (nodes := self._choose_nodes()):
            return None
        limited = [each for each in self._group.queue.path if each.limit]
        if not all(map(self._make_room_in, limited)):
            return None
        self._spare_needless_victims(nodes, limited)
        return Claim(self._waiter, dict(nodes))

    def _bar_in(self, leaf: Queue) -> float | None:
        """Return the priority that a queue's victims must be less urgent than, or None if it is safe."""
        if leaf not in self._bars:
            self._scope.steps_left -= 1
            may_take = self._scope.entitlements.may_take(self._group.queue, leaf, self._preemptible_demand)
            self._bars[leaf] = _ANY_PRIORITY if may_take else None
        return self._bars[leaf]

    def _outranks(self, leaf: Queue, priority: float) -> bool:
        return (bar := self._bar_in(leaf)) is not None and priority > bar

    def _candidate_lists(self, leaves: Iterable[Queue]) -> list[Iterator[str]]:
        bars = ((leaf, self._bar_in(leaf)) for leaf in leaves)
        return [
            jobs
            for leaf, bar in bars
            if bar is not None
            for jobs in self._scope.preemptible.by_size(leaf, bar)
        ]

    def _count_as_free(self, booking: Booking, times: int = 1) -> None:
        for rank, placement in enumerate(booking.placements):
            node = self._scope.fleet.nodes[placement.node]
            add_to(self._more_on[node], booking.resources_of(rank), times)
            self._victim_sets.pop(node, None)
        for queue in self._scope.queues.leaf(booking.queue).path:
            add_to(self._more_in[queue], booking.resources_on(None), times)

    def _count_if_outranked(self, reservation: Reservation) -> None:
        """Count room held for a lesser job as free, so that nobody is stopped to spare it."""
        holder = reservation.waiter
        leaf = holder.set_group.group.queue
        if holder is self._waiter or self._outranks(leaf, holder.priority):
            for node, replicas in reservation.nodes.items():
                add_to(self._more_on[node], reservation.held_on_nodes, replicas)
            for queue in leaf.path:
                add_to(self._more_in[queue], reservation.held_in_queue)

    def _choose_nodes(self) -> Counter[Node] | None:
        """Choose a node for each replica in turn, where it costs least."""
        nodes, chosen = self._promising_nodes(), Counter[Node]()
        for _ in range(self._group.shape.replicas):
            victim_sets = {
                node: victim_set
                for node in nodes
                if chosen[node] < min(node.free_placements, self._group.shape.most_per_node)
                and (victim_set := self._victims_on(node)) is not None
            }
            if not victim_sets:
                return None
            node = min(
                victim_sets,
                key=lambda each: (len(victim_sets[each]), work_lost_by(victim_sets[each]), each.name),
            )
            self._take(victim_sets[node])
            chosen[node] += 1
            add_to(self._more_on[node], self._group.shape.resources, -1)
            self._victim_sets.pop(node, None)
        return chosen

    def _promising_nodes(self) -> list[Node]:
        scope, shape = self._scope, self._group.shape
        if len(few := list(islice(scope.fleet.suitable(shape), _MOST_COMPARED + 1))) <= _MOST_COMPARED:
            return few
        found = dict.fromkeys((*islice(scope.fleet.with_room(shape), shape.replicas), *self._more_on))
        for jobs in self._candidate_lists(scope.preemptible.queues):
            wanted = len(found) + shape.replicas - 1 + _COMPARED_PER_SIZE
            for job in jobs:
                if len(found) >= wanted or scope.steps_left <= 0:
                    break
                scope.steps_left -= 1
                nodes = (scope.fleet.nodes[placement.node] for placement in scope.bookings[job].placements)
                found |= dict.fromkeys(node for node in nodes if self._victims_on(node) is not None)
        return list(found)

    def _victims_on(self, node: Node) -> Sequence[Victim] | None:
        """Return the jobs that must stop for one more replica to fit on the node."""
        if node not in self._victim_sets:
            shape, more = self._group.shape, self._more_on.get(node, {})
            lacking = {
                name: short
                for name, need in shape.resources.items()
                if need and (short := need - node.free.get(name, 0) - more.get(name, 0)) > 0
            }
            self._victim_sets[node] = (
                cheapest_victims(lacking, self._as_victims(node.jobs, node.name))
                if could_host(node, shape, self._avoid)
                else None
            )
        return self._victim_sets[node]

    def _as_victims(self, jobs: Iterable[str], node: str | None) -> Iterator[Victim]:
        """Yield the possible victims. The work that each loses is its time so far times its fleet share."""
        scope = self._scope
        for job in jobs:
            scope.steps_left -= 1
            if job not in scope.preemptible or job in self.victims:
                continue
            booking = scope.bookings[job]
            if self._outranks(scope.queues.leaf(booking.queue), booking.priority):
                work = max(scope.now - booking.since, 0) * scope.queues.share_of(booking.resources_on(None))
                yield Victim(work, job, booking.resources_on(node))

    def _take(self, victims: Iterable[Victim]) -> None:
        for victim in victims:
            self.victims[victim.job] = victim.work_lost
            self._count_as_free(self._scope.bookings[victim.job])

    def _lacking_in(self, queue: Queue) -> Amounts:
        more = self._more_in[queue]
        taken = {
            name: queue.used.get(name, 0) + queue.held.get(name, 0) - more.get(name, 0)
            for name in queue.limit
        }
        return {
            name: short
            for name, limit in queue.limit.items()
            if (need := self._group.total.get(name)) and (short := taken[name] + need - limit) > 0
        }

    def _make_room_in(self, queue: Queue) -> bool:
        """Take victims until the job fits under a queue's limits. Return False if it cannot."""
        if not (lacking := self._lacking_in(queue)):
            return True
        lists = self._candidate_lists(leaf for leaf in self._scope.preemptible.queues if queue in leaf.path)
        jobs = (job for each in lists for job in islice(each, _MOST_COMPARED + len(self.victims)))
        victim_set = cheapest_victims(lacking, self._as_victims(jobs, None))
        self._take(victim_set or ())
        return victim_set is not None

    def _spare_needless_victims(self, nodes: Collection[Node], limited: Sequence[Queue]) -> None:
        """Spare needless victims. One chosen for a later replica or a limit may free enough for others."""
        needed = [name for name, need in self._group.shape.resources.items() if need]
        for job in sorted(self.victims, key=self.victims.__getitem__, reverse=True):
            booking = self._scope.bookings[job]
            self._count_as_free(booking, -1)
            own_nodes = (self._scope.fleet.nodes[placement.node] for placement in booking.placements)
            if any(map(self._lacking_in, limited)) or any(
                node.free.get(name, 0) + self._more_on[node].get(name, 0) < 0
                for node in own_nodes
                if node in nodes
                for name in needed
            ):
                self._count_as_free(booking)
            else:
                del self.victims[job]
