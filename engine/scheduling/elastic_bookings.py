"""Makes the scheduler's elastic bookings, and moves them as nodes report and as the pool learns."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

from mulligan.engine.model import Model
from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.elastic import ElasticBooking, ElasticTerms, PlacementUse
from mulligan.engine.scheduling.feasibility import Sizer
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
        if not (elastic := booking.elastic):
            return self
        ranks = [rank for rank, placement in enumerate(booking.placements) if node in (None, placement.node)]
        return self.but(
            replicas=self.replicas + times * len(ranks),
            booked_bytes=self.booked_bytes + times * sum(map(elastic.memory_of, ranks)),
            used_bytes=self.used_bytes + times * sum(elastic.placements[rank].peak for rank in ranks),
            limit_bytes=self.limit_bytes + times * len(ranks) * elastic.terms.limit,
        )


def elastic_booking(group: ShapeGroup, room: Sequence[Node]) -> ElasticBooking | None:
    if not (elasticity := group.shape.elasticity):
        return None
    booking, replicas = group.shape.memory, len(room)
    on_nodes = (node.spec.offered[MEMORY] // room.count(node) for node in room if node.spec)
    in_queues = (queue.limit[MEMORY] // replicas for queue in group.queue.path if MEMORY in queue.limit)
    terms = ElasticTerms(
        request=group.asked.memory,
        booking=booking,
        limit=max(min(elasticity.most, *on_nodes, *in_queues), booking),
        settle_after=elasticity.settle_after,
        keeps_request=elasticity.keeps_request,
    )
    return ElasticBooking.new(terms, replicas)


class ElasticBookings:
    def __init__(self, bookings: dict[str, Booking], fleet: NodeSet, queues: QueueTree, sizer: Sizer) -> None:
        self._bookings, self._fleet, self._queues, self._sizer = bookings, fleet, queues, sizer
        self.by_queue: dict[str, ElasticTotals] = {}
        # The bookings that a newly learned size could lower, by queue and template.
        self._unsettled: dict[tuple[str, str], dict[str, None]] = {}

    def count(self, booking: Booking, times: int) -> None:
        """Count a booking that has just been made (+1), or is about to go (-1)."""
        if not booking.elastic:
            return
        for placement in booking.placements:
            self._fleet.count_elastic(self._fleet.nodes[placement.node], times)
        self._tally(booking, times)

    def note_use(self, job: str, rank: int, use: PlacementUse) -> None:
        booking = self._bookings[job]
        if booking.elastic and 0 <= rank < len(booking.placements):
            self._rebook(booking, booking.elastic.with_use(rank, use))

    def follow_learned_sizes(self, templates: Iterable[tuple[str, str]]) -> None:
        for queue, template in templates:
            sizes: dict[Hashable, int] = {}
            for job in list(self._unsettled.get((queue, template), ())):
                booking = self._bookings[job]
                assert booking.asked and booking.elastic
                if (key := (booking.asked.memory, booking.asked.elasticity)) not in sizes:
                    sizes[key] = self._sizer(queue, booking.asked)
                if sizes[key] < booking.elastic.until_settled:
                    self._rebook(booking, booking.elastic._replace(until_settled=sizes[key]))

    def _rebook(self, before: Booking, elastic: ElasticBooking) -> None:
        assert before.elastic
        after = self._bookings[before.job] = before._replace(elastic=elastic)
        self._tally(before, -1)
        self._tally(after, +1)
        for rank, placement in enumerate(before.placements):
            if more := elastic.memory_of(rank) - before.elastic.memory_of(rank):
                self._fleet.take_memory(self._fleet.nodes[placement.node], more)
                self._queues.charge_memory(self._queues.leaf(before.queue), more)

    def _tally(self, booking: Booking, times: int) -> None:
        assert booking.elastic
        totals = self.by_queue.pop(booking.queue, ElasticTotals()).plus(booking, times)
        if totals.replicas:
            self.by_queue[booking.queue] = totals
        if not (booking.asked and booking.asked.sizing):
            return
        jobs = self._unsettled.setdefault(key := (booking.queue, booking.asked.sizing.template), {})
        jobs.pop(booking.job, None)
        node = self._fleet.nodes[booking.placements[0].node].spec if times > 0 else None
        # A pod's request is fixed when it is made.
        if (
            node
            and node.runtime is not Runtime.POD
            and not all(each.is_settled for each in booking.elastic.placements)
        ):
            jobs[booking.job] = None
        if not jobs:
            del self._unsettled[key]
