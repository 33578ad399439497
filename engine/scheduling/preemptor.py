"""Decides which waiting jobs take the place of running ones, and keeps their claims until they start."""

from collections.abc import Iterator
from itertools import islice

from mulligan.engine.scheduling.backlog import Backlog, BlockedReason, ShapeGroup, WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.feasibility import FeasibilityCache
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.preemptible import Claim, Entitlements, PreemptibleJobs
from mulligan.engine.scheduling.queues import Queue, QueueTree
from mulligan.engine.scheduling.reservations import Reservation, could_host
from mulligan.engine.scheduling.victim_search import SearchScope, VictimSearch

MOST_VICTIMS_NAMED = 10
_MOST_CLAIMS = 128
_MOST_STEPS = 20_000
# Searches are at least a second apart, and a further one for so many steps. So most passes pay nothing.
_STEPS_PER_SECOND_OF_REST = 5_000
_JOB_SETS_ASKED = 16


class Preemptor:
    def __init__(
        self,
        backlog: Backlog,
        fleet: NodeSet,
        queues: QueueTree,
        feasibility: FeasibilityCache,
        bookings: dict[str, Booking],
        reservations: dict[ShapeGroup, Reservation],
    ) -> None:
        self._backlog, self._fleet, self._queues, self._feasibility = backlog, fleet, queues, feasibility
        self._bookings, self._reservations = bookings, reservations
        self.preemptible = PreemptibleJobs()
        # The claims by job, oldest first.
        self.claims: dict[str, Claim] = {}
        # Each victim that still holds its room, with the job that it makes way for.
        self.stopping: dict[str, str] = {}
        # Victims since the caller last emptied this. It must tell them.
        self.new_victims: list[str] = []
        # Something has changed since the last search, which might let another succeed.
        self.has_news = True
        self.wake_at: float | None = None
        self._rests_until = 0.0
        self._next_overdue_at: float | None = None

    def count(self, booking: Booking, leaf: Queue, times: int) -> None:
        """Count a booking that has just been made (+1), or is about to go (-1)."""
        self.has_news = True
        if times > 0 and leaf.allows_preemption_of(booking.preemptible):
            self.preemptible.add(booking, leaf)
        elif times < 0 and (self.preemptible or self.stopping):
            self.preemptible.discard(booking.job)
            self.stopping.pop(booking.job, None)

    def review(self, booking: Booking) -> None:
        """Judge a booking again, after its priority or its queue's settings have changed."""
        self.preemptible.discard(booking.job)
        if booking.job not in self.stopping:
            self.count(booking, self._queues.leaf(booking.queue), +1)

    def mark_as_stopping(self, victim: str, taker: str) -> None:
        self.preemptible.discard(victim)
        self.stopping[victim] = taker

    def end_claim(self, job: str) -> None:
        self.claims.pop(job).let_go(self._fleet)
        self.has_news = True

    def awaited_by(self, claim: Claim) -> Iterator[str]:
        """Yield the victims that are still in a claim's way: its own, and those of other claims."""
        limited = [queue for queue in claim.waiter.set_group.group.queue.path if queue.limit]
        yield from (job for node in claim.nodes for job in node.jobs if job in self.stopping)
        if limited:
            for job in self.stopping:
                if any(queue in limited for queue in self._queues.leaf(self._bookings[job].queue).path):
                    yield job

    def met_claims(self) -> Iterator[tuple[WaitingJob, list[Node]]]:
        """Yield each claim that can start, to be started before the next. Each sees only older holds."""
        for claim in self.claims.values():
            claim.let_go(self._fleet)
        for job, claim in list(self.claims.items()):
            group = claim.waiter.set_group.group
            avoid = self._feasibility.avoided_by(group)
            if avoid is None or not all(could_host(node, group.shape, avoid) for node in claim.nodes):
                self.end_claim(job)
            elif not any(group.queue.short_of(group.total)) and all(
                copies(group.shape.resources, node.free) >= replicas for node, replicas in claim.nodes.items()
            ):
                yield claim.waiter, [node for node, replicas in claim.nodes.items() for _ in range(replicas)]
            elif any(self.awaited_by(claim)):
                claim.hold(self._fleet)
            else:
                self.end_claim(job)

    def search(self, now: float, preempt_after: float) -> None:
        """Search for jobs to preempt, if that is due. Call this when a pass has placed all that it can."""
        if not ((self.preemptible or self.stopping) and self._backlog.parked):
            self.wake_at = None
            return
        due_at = now if self.has_news else self._next_overdue_at
        self.wake_at = None if due_at is None else max(due_at, self._rests_until)
        if self.wake_at is None or now < self.wake_at:
            return
        self.has_news, self._next_overdue_at = False, None
        scope = self._new_scope(now)
        for group in self._groups_in_turn(scope):
            if scope.steps_left <= 0:
                self.has_news = True
                break
            self._search_for(group, scope, now - preempt_after)
        self._rests_until = now + 1 + (_MOST_STEPS - scope.steps_left) // _STEPS_PER_SECOND_OF_REST
        if self._next_overdue_at is not None:
            self._next_overdue_at += preempt_after
        due_at = now if self.has_news else self._next_overdue_at
        self.wake_at = None if due_at is None else max(due_at, self._rests_until)
        if not all(any(self.awaited_by(claim)) for claim in self.claims.values()):
            self.wake_at = now

    def _new_scope(self, now: float) -> SearchScope:
        entitlements = Entitlements(self._queues)
        for booking in map(self._bookings.__getitem__, self.stopping):
            entitlements.expect(self._queues.leaf(booking.queue), booking.resources_on(None), -1)
        for group in (claim.waiter.set_group.group for claim in self.claims.values()):
            entitlements.expect(group.queue, group.total, +1)
        return SearchScope(
            now=now,
            fleet=self._fleet,
            queues=self._queues,
            bookings=self._bookings,
            reservations=self._reservations.values(),
            preemptible=self.preemptible,
            stopping=self.stopping,
            entitlements=entitlements,
            steps_left=_MOST_STEPS,
        )

    def _groups_in_turn(self, scope: SearchScope) -> list[ShapeGroup]:
        """List the groups to search for in fair order, but first those that a search had no steps for."""
        hopeful = {
            leaf: self._queues.fair_path(leaf)
            for leaf in self._queues.leaves.values()
            if leaf.waiting and (self.stopping or self._outranks_any(leaf, scope))
        }
        if not hopeful:
            return []
        groups = (
            each
            for each in self._backlog.parked
            if each.queue in hopeful and each.ready and each.blocked_by is not BlockedReason.FLEET
        )
        return sorted(groups, key=lambda each: (each.searched_at, hopeful[each.queue], each.ready[0]))

    def _outranks_any(self, leaf: Queue, scope: SearchScope) -> bool:
        return bool(self.preemptible.by_size(leaf, leaf.tops.top or 0)) or any(
            scope.entitlements.may_take(leaf, other) for other in self.preemptible.queues if other is not leaf
        )

    def _search_for(self, group: ShapeGroup, scope: SearchScope, waiting_since: float) -> None:
        group.searched_at = scope.now
        scope.steps_left -= 1
        # No job that is as little urgent as one that found no victims would find any.
        hopeless_from = float("inf")
        for rank in list(islice(group.ready, _JOB_SETS_ASKED)):
            for _, _, job in self._backlog.waiters[rank[-1]].set_group.heap.in_order():
                waiter = self._backlog.waiters[job]
                if job in self.claims:
                    continue
                if len(self.claims) >= _MOST_CLAIMS or waiter.priority >= hopeless_from:
                    break
                if waiter.since > waiting_since:
                    self._next_overdue_at = min(waiter.since, self._next_overdue_at or waiter.since)
                    break
                if scope.steps_left <= 0:
                    self.has_news = True
                    return
                if not self._claim_for(waiter, scope):
                    hopeless_from = waiter.priority

    def _claim_for(self, waiter: WaitingJob, scope: SearchScope) -> bool:
        group = waiter.set_group.group
        search = VictimSearch(scope, waiter, self._feasibility.avoided_by(group) or ())
        if not (claim := search.claim()):
            return False
        if (reservation := self._reservations.get(group)) and reservation.waiter is waiter:
            self._reservations.pop(group).let_go(self._fleet)
        self.claims[waiter.job] = claim
        claim.hold(self._fleet)
        scope.entitlements.expect(group.queue, group.total, +1)
        for booking in map(self._bookings.__getitem__, search.victims):
            self.mark_as_stopping(booking.job, waiter.job)
            scope.entitlements.expect(self._queues.leaf(booking.queue), booking.resources_on(None), -1)
        self.new_victims += search.victims
        waiter.preempted = (*waiter.preempted, *search.victims)[:MOST_VICTIMS_NAMED]
        return True
