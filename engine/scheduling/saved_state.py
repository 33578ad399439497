"""A scheduler's waiting and running jobs as rows of a snapshot. Its nodes are restored first."""

import json
from collections.abc import Iterator

from mulligan.engine.rows import SavedRow, TextTable
from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.bookings import Booking, Placement
from mulligan.engine.scheduling.growth import GrowingBooking, GrowthTerms
from mulligan.engine.scheduling.preemptible import Claim
from mulligan.engine.scheduling.reservations import Reservation
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import MEMORY


def save_scheduler(scheduler: Scheduler, texts: TextTable) -> Iterator[SavedRow]:
    """Yield the scheduler's rows. Bookings and waiters keep their order, so other rows go by position."""
    backlog, number = scheduler.backlog, texts.number
    for booking in scheduler.bookings.values():
        yield [
            "booking",
            booking.job,
            number(booking.queue),
            number(booking.job_set),
            number(resources_but_memory(booking)),
            booking.resources.get(MEMORY),
            [[number(placement.node), *placement.gpus] for placement in booking.placements],
            booking.since,
            number(booking.asked.model_dump_json() if booking.asked else None),
            [booking.priority, booking.preemptible, *booking.preempted],
            *_growth_cells(booking.growth),
        ]
    positions = {group: position for position, group in enumerate(backlog.groups.values())}
    for group in positions:
        shape = number(group.asked.model_dump_json())
        yield ["group", number(group.queue.name), shape, group.moved_at, group in backlog.stalled]
    for job, waiter in backlog.waiters.items():
        group, job_set = waiter.set_group.group, waiter.set_group.job_set
        yield [
            "waiter",
            job,
            positions[group],
            number(job_set.name),
            waiter.priority,
            waiter.age,
            waiter.since,
            *waiter.preempted,
        ]
    for (queue, name), job_set in backlog.job_sets.items():
        if job_set.backoff_deadline:
            yield ["backoff", number(queue), number(name), job_set.backoff_deadline]
    for each in scheduler.reservations.values():
        nodes = {node.name: replicas for node, replicas in each.nodes.items()}
        yield ["reservation", each.waiter.job, nodes, each.made_at, each.review_at]
    for job, claim in scheduler.preemptor.claims.items():
        yield ["claim", job, {node.name: replicas for node, replicas in claim.nodes.items()}]
    for victim, taker in scheduler.preemptor.stopping.items():
        yield ["stopping", victim, taker]


def _growth_cells(growth: GrowingBooking | None) -> SavedRow:
    if not growth:
        return []
    return [growth.terms, growth.until_settled] if growth.terms.is_elastic else [growth.terms.ceiling]


def _growth_from(cells: SavedRow, memory: int, replicas: int) -> GrowingBooking | None:
    match cells:
        case [terms, until_settled]:
            new = GrowingBooking.new(GrowthTerms.model_validate(terms), replicas)
            return new._replace(until_settled=until_settled)
        case [ceiling]:
            return GrowingBooking.new(GrowthTerms.only_rising(memory, ceiling), replicas)
    return None


def resources_but_memory(booking: Booking) -> str:
    """Dump a booking's resources without memory, which may differ for every job while the rest repeat."""
    return json.dumps(
        {name: amount for name, amount in booking.resources.items() if name != MEMORY}, ensure_ascii=False
    )


class SchedulerLoader:
    def __init__(self, scheduler: Scheduler, texts: TextTable) -> None:
        self._scheduler, self._texts = scheduler, texts
        self._groups: list[ShapeGroup] = []

    def restore(self, row: SavedRow) -> None:
        scheduler, backlog, text = self._scheduler, self._scheduler.backlog, self._texts.text
        match row:
            case ["waiter", job, group, job_set, priority, age, since, *preempted]:
                backlog.add(job, self._groups[group], text(job_set), priority, age, since)
                backlog.waiters[job].preempted = tuple(preempted)
            case [
                "booking",
                job,
                queue,
                job_set,
                others,
                memory,
                placements,
                since,
                asked,
                standing,
                *growth,
            ]:
                booking = Booking(
                    job,
                    text(queue),
                    text(job_set),
                    json.loads(text(others)) | ({} if memory is None else {MEMORY: memory}),
                    tuple(Placement(text(node), tuple(gpus)) for node, *gpus in placements),
                    since,
                    None if asked is None else self._texts.model(asked, Shape),
                    _growth_from(growth, memory, len(placements)),
                    priority=standing[0],
                    preemptible=standing[1],
                    preempted=tuple(standing[2:]),
                )
                scheduler.recover(booking)
            case ["group", queue, shape, moved_at, is_stalled]:
                leaf = scheduler.queues.leaf(text(queue))
                self._groups.append(backlog.group(leaf, self._texts.model(shape, Shape), moved_at))
                if is_stalled:
                    backlog.stalled[self._groups[-1]] = None
            case ["backoff", queue, job_set, deadline]:
                backlog.back_off(backlog.job_sets[text(queue), text(job_set)], deadline)
            case ["reservation", job, nodes, made_at, review_at]:
                waiter = backlog.waiters[job]
                held = {scheduler.fleet.nodes[node]: replicas for node, replicas in nodes.items()}
                scheduler.reservations[waiter.set_group.group] = Reservation(waiter, held, made_at, review_at)
            case ["claim", job, nodes]:
                held = {scheduler.fleet.nodes[node]: replicas for node, replicas in nodes.items()}
                scheduler.preemptor.claims[job] = Claim(backlog.waiters[job], held)
            case ["stopping", victim, taker]:
                scheduler.preemptor.mark_as_stopping(victim, taker)
