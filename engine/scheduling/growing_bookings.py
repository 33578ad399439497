"""Makes the bookings of attempts that may grow, and moves them as nodes report and as the pool learns."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from mulligan.engine.model import Model
from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.feasibility import Sizer
from mulligan.engine.scheduling.growth import GrowingBooking, GrowthTerms, PlacementUse
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.queues import QueueTree
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.quantities import MEMORY


class ElasticTotals(Model):
    """The totals of some elastic replicas. This is JSON that users read."""

    replicas: int = 0
    booked_bytes: int = 0
    # The sum of the replicas' peaks, as far as nodes have reported them.
    used_bytes: int = 0
    limit_bytes: int = 0

    def plus(self, booking: Booking, times: int = 1, node: str | None = None) -> Self:
        if not ((elastic := booking.growth) and elastic.terms.is_elastic):
            return self
        ranks = [rank for rank, placement in enumerate(booking.placements) if node in (None, placement.node)]
        return self.but(
            replicas=self.replicas + times * len(ranks),
            booked_bytes=self.booked_bytes + times * sum(map(elastic.memory_of, ranks)),
            used_bytes=self.used_bytes + times * sum(elastic.placements[rank].peak for rank in ranks),
            limit_bytes=self.limit_bytes + times * len(ranks) * elastic.terms.ceiling,
        )


def growing_booking(group: ShapeGroup, room: Sequence[Node]) -> GrowingBooking | None:
    if not (rule := group.shape.growth):
        return None
    booking, replicas = group.shape.memory, len(room)
    specs = [(node.spec, room.count(node)) for node in dict.fromkeys(room) if node.spec]
    on_nodes = (spec.offered[MEMORY] // sharing for spec, sharing in specs)
    in_queues = (queue.limit[MEMORY] // replicas for queue in group.queue.path if MEMORY in queue.limit)
    ceiling = max(min(rule.most, *on_nodes, *in_queues), booking)
    if rule.is_elastic:
        terms = GrowthTerms(
            request=group.asked.memory,
            booking=booking,
            ceiling=ceiling,
            settle_after=rule.settle_after,
            keeps_request=rule.keeps_request,
        )
        return GrowingBooking.new(terms, replicas)
    # A pod cannot be paused, so nothing would keep it out of what others have booked.
    if ceiling == booking or any(spec.runtime is Runtime.POD for spec, _ in specs):
        return None
    return GrowingBooking.new(GrowthTerms.only_rising(booking, ceiling), replicas)


class GrowingBookings:
    def __init__(self, bookings: dict[str, Booking], fleet: NodeSet, queues: QueueTree, sizer: Sizer) -> None:
        self._bookings, self._fleet, self._queues, self._sizer = bookings, fleet, queues, sizer
        self.elastic_by_queue: dict[str, ElasticTotals] = {}
        # The bookings that a newly learned size could lower, by queue and template.
        self._unsettled: dict[tuple[str, str], dict[str, None]] = {}

    def count(self, booking: Booking, times: int) -> None:
        """Count a booking that has just been made (+1), or is about to go (-1)."""
        if not (growth := booking.growth):
            return
        for placement, use in zip(booking.placements, growth.placements, strict=True):
            if growth.terms.is_elastic or use.is_paused:
                node = self._fleet.nodes[placement.node]
                self._fleet.keep_room(node, times * growth.terms.is_elastic, times * use.is_paused)
        self._tally(booking, times)

    def note_use(self, job: str, rank: int, use: PlacementUse) -> None:
        booking = self._bookings[job]
        if booking.growth and 0 <= rank < len(booking.placements):
            self._rebook(booking, booking.growth.with_use(rank, use))

    def follow_learned_sizes(self, templates: Iterable[tuple[str, str]]) -> None:
        for queue, template in templates:
            sizes: dict[Hashable, int] = {}
            for job in list(self._unsettled.get((queue, template), ())):
                booking = self._bookings[job]
                assert booking.asked and booking.growth
                if (key := (booking.asked.memory, booking.asked.growth)) not in sizes:
                    sizes[key] = self._sizer(queue, booking.asked)
                if sizes[key] < booking.growth.until_settled:
                    self._rebook(booking, booking.growth._replace(until_settled=sizes[key]))

    def _rebook(self, before: Booking, growth: GrowingBooking) -> None:
        assert before.growth
        after = self._bookings[before.job] = before._replace(growth=growth)
        self._tally(before, -1)
        self._tally(after, +1)
        for rank, placement in enumerate(before.placements):
            node = self._fleet.nodes[placement.node]
            if more := growth.memory_of(rank) - before.growth.memory_of(rank):
                self._fleet.take_memory(node, more)
                self._queues.charge_memory(self._queues.leaf(before.queue), more)
            if paused := growth.placements[rank].is_paused - before.growth.placements[rank].is_paused:
                self._fleet.keep_room(node, paused=paused)

    def _tally(self, booking: Booking, times: int) -> None:
        if not (booking.growth and booking.growth.terms.is_elastic):
            return
        totals = self.elastic_by_queue.pop(booking.queue, ElasticTotals()).plus(booking, times)
        if totals.replicas:
            self.elastic_by_queue[booking.queue] = totals
        if not (booking.asked and booking.asked.sizing):
            return
        jobs = self._unsettled.setdefault(key := (booking.queue, booking.asked.sizing.template), {})
        jobs.pop(booking.job, None)
        node = self._fleet.nodes[booking.placements[0].node].spec if times > 0 else None
        # Only its own agent can lower a pod's request.
        if (
            node
            and node.runtime is not Runtime.POD
            and not all(each.is_settled for each in booking.growth.placements)
        ):
            jobs[booking.job] = None
        if not jobs:
            del self._unsettled[key]
