"""Finds the reasons why a job waits, in the scheduler's state."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from mulligan.engine.model import moment
from mulligan.engine.scheduling.backlog import BlockedReason, ShapeGroup, WaitingJob
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.fit import (
    ALREADY_TRIED,
    ENDS_TOO_SOON,
    FitQuery,
    NodeCause,
    NodeReason,
    check_fit,
    copies,
    mismatch,
)
from mulligan.engine.scheduling.node_set import Node
from mulligan.engine.scheduling.preemptor import MOST_VICTIMS_NAMED
from mulligan.engine.scheduling.queues import WHOLE_FLEET
from mulligan.engine.scheduling.reasons import (
    Behind,
    InBackoff,
    NeverFits,
    NodeGone,
    NodeSilent,
    NoRoom,
    OverLimit,
    OverShare,
    Paused,
    Preempting,
    Reason,
    Reserved,
)
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.quantities import (
    Amounts,
    describe_amount,
    format_amount,
    format_memory,
    is_size,
)

_MOST_HOLD_UPS = 8


def reasons_for(job: str, scheduler: Scheduler) -> list[Reason]:
    """List why a job waits. This changes nothing, not even a cache, since a query is not replayed."""
    if booking := scheduler.bookings.get(job):
        return list(islice(_hold_ups(booking, scheduler), _MOST_HOLD_UPS))
    if not (waiter := scheduler.backlog.waiters.get(job)):
        return []
    if claim := scheduler.preemptor.claims.get(job):
        awaited = tuple(dict.fromkeys(scheduler.preemptor.awaited_by(claim)))[:MOST_VICTIMS_NAMED]
        return [Preempting(nodes=tuple(node.name for node in claim.nodes), jobs=awaited)]
    group, job_set = waiter.set_group.group, waiter.set_group.job_set
    fit = check_fit(FitQuery(queue=group.queue.name, shape=group.shape), scheduler.view())
    if fit.cause and fit.message:
        return [NeverFits(cause=fit.cause, detail=fit.message)]
    reasons: list[Reason] = []
    if job_set.backoff_deadline is not None:
        reasons.append(InBackoff(job_set_id=job_set.name, until=moment(job_set.backoff_deadline)))
    reasons += _limits(waiter, scheduler)
    reasons += _room(waiter, scheduler)
    reservation = scheduler.reservations.get(group)
    if reservation and reservation.waiter is waiter:
        return [*reasons, Reserved(nodes=tuple(node.name for node in reservation.nodes))]
    return [*reasons, *_behind(waiter, scheduler), *_over_share(group, scheduler)]


def _hold_ups(booking: Booking, scheduler: Scheduler) -> Iterator[Paused | NodeSilent | NodeGone]:
    """Yield what keeps a job that has its room from running."""
    for name in dict.fromkeys(placement.node for placement in booking.placements):
        node = scheduler.fleet.nodes[name]
        if not node.spec:
            yield NodeGone(node=name)
        elif node.away_since is not None and node.spec.runtime is not Runtime.POD:
            yield NodeSilent(node=name, since=moment(node.away_since))
        elif peak := max((use.peak for use in booking.paused_on(name)), default=0):
            yield Paused(node=name, peak_bytes=peak)


def _limits(waiter: WaitingJob, scheduler: Scheduler) -> Iterator[OverLimit]:
    group = waiter.set_group.group
    own = scheduler.reservations.get(group)
    own_hold = own.held_in_queue if own and own.waiter is waiter else {}
    for queue, resource in group.queue.short_of(group.total, own_hold):
        yield OverLimit(
            queue=queue.name,
            resource=resource,
            limit=_figure(resource, queue.limit[resource]),
            used=_figure(resource, queue.used.get(resource, 0)),
            held=_figure(resource, queue.held.get(resource, 0) - own_hold.get(resource, 0)),
            needed=_figure(resource, group.total[resource]),
        )


def _room(waiter: WaitingJob, scheduler: Scheduler) -> Iterator[NoRoom]:
    group = waiter.set_group.group
    nodes = [node for node in scheduler.fleet.nodes.values() if node.spec and not node.spec.group]
    ending = scheduler.feasibility.ending_too_soon_for(group)
    avoid = scheduler.feasibility.known.get(group) or group.shape.avoid
    found: list[list[NodeReason]] = []
    places = 0
    claimants = {node: job for job, claim in scheduler.preemptor.claims.items() for node in claim.nodes}
    for node in nodes:
        if unfit := _unfit(node, group, avoid) or (ENDS_TOO_SOON if node.name in ending else None):
            found.append([unfit])
            continue
        free, holder = dict(node.free), claimants.get(node)
        for reservation in scheduler.reservations.values():
            if node in reservation.nodes and reservation.held_on_nodes:
                if reservation.waiter is not waiter:
                    holder = reservation.waiter.job
                    continue
                for resource, amount in reservation.held_on_nodes.items():
                    free[resource] += amount * reservation.nodes[node]
        most = min(node.free_placements, group.shape.most_per_node)
        places += (fitting := min(copies(group.shape.resources, free), most))
        found.append(_shortages(node, group.shape, free, fitting, holder))
    if places < group.shape.replicas:
        yield NoRoom(
            nodes=len(nodes),
            causes=dict(Counter(each.text for reasons in found for each in reasons).most_common(8)),
            nodes_by_cause=Counter(each.cause for reasons in found for each in reasons[:1]),
        )


def _shortages(node: Node, shape: Shape, free: Amounts, fitting: int, holder: str | None) -> list[NodeReason]:
    if fitting:
        text = f"has room for only {fitting} of its {shape.replicas} replicas"
        return [NodeReason(NodeCause.INSUFFICIENT, text)]
    if not node.free_placements:
        return [NodeReason(NodeCause.POD_LIMIT, "has reached its limit of pods")]
    if node.paused_placements:
        return [NodeReason(NodeCause.HELD, "keeps its memory for paused jobs")]
    if holder:
        return [NodeReason(NodeCause.HELD, f"is held for {holder}")]
    return [
        NodeReason(NodeCause.INSUFFICIENT, f"lacks {describe_amount(resource, need)} free")
        for resource, need in shape.resources.items()
        if need > max(free.get(resource, 0), 0)
    ]


def _unfit(node: Node, group: ShapeGroup, avoid: tuple[str, ...]) -> NodeReason | None:
    assert node.spec
    if node.away_since is not None:
        return NodeReason(NodeCause.AWAY, "is away")
    if node.spec.unhealthy:
        return NodeReason(NodeCause.UNHEALTHY, f"is unhealthy ({node.spec.unhealthy})")
    if node.cordoned or node.spec.closed:
        return NodeReason(NodeCause.CORDONED, "is cordoned")
    if node.name in avoid:
        was_tried = node.name in group.shape.avoid + group.shape.rather_avoid
        return ALREADY_TRIED if was_tried else NodeReason(NodeCause.QUARANTINED, "is in quarantine")
    return mismatch(group.shape, node.spec)


def _behind(waiter: WaitingJob, scheduler: Scheduler) -> Iterator[Behind]:
    queue, rank = waiter.set_group.group.queue, waiter.rank
    set_groups = [
        set_group
        for group in scheduler.backlog.groups.values()
        if group.queue is queue
        for set_group in group.set_groups.values()
        if set_group.rank and set_group.rank < rank
    ]
    if set_groups:
        ahead = sum(
            len(set_group.heap)
            if set_group.job_set.ranked_as != rank[0]
            else sum(entry < rank[1:] for entry in set_group.heap)
            for set_group in set_groups
        )
        yield Behind(
            queue=queue.name,
            jobs=ahead,
            first=min(set_group.rank for set_group in set_groups if set_group.rank)[-1],
        )


def _over_share(group: ShapeGroup, scheduler: Scheduler) -> Iterator[OverShare]:
    tree = scheduler.queues
    able = (
        each
        for each in scheduler.backlog.groups.values()
        if each.ready and each.blocked_by in (None, BlockedReason.ROOM)
    )
    contending = dict.fromkeys(queue for each in (group, *able) for queue in each.queue.path)
    for queue in reversed(group.queue.path):
        rivals = (each for each in contending if each.parent is queue.parent)
        first = min(rivals, key=lambda each: (tree.measure_share(each) * each.factor, each is not queue))
        if first is not queue:
            yield OverShare(
                queue=queue.name,
                share=round(tree.measure_share(queue) / WHOLE_FLEET, 4),
                other_queue=first.name,
                other_share=round(tree.measure_share(first) / WHOLE_FLEET, 4),
            )
            return


def _figure(resource: str, amount: int) -> str:
    return format_memory(amount) if is_size(resource, amount) else format_amount(resource, amount)
