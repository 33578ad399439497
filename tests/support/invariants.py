"""Compares all that the scheduler keeps step by step with a full rescan."""

from collections import Counter, defaultdict

from mulligan.engine.scheduling.growing_bookings import ElasticTotals
from mulligan.engine.scheduling.node_set import position, suits
from mulligan.engine.spec.queue import lineage


def _nonzero(amounts):
    return {resource: amount for resource, amount in amounts.items() if amount}


def _is_elastic(booking):
    return booking.growth and booking.growth.terms.is_elastic


def check_scheduler(scheduler):
    assert not scheduler.backlog.waiters.keys() & scheduler.bookings.keys()
    _check_priorities(scheduler)
    _check_order(scheduler)
    _check_nodes(scheduler)
    _check_queue_usage(scheduler)
    _check_preemption(scheduler)


def _check_preemption(scheduler):
    preemptor = scheduler.preemptor
    allowed = {
        job
        for job, booking in scheduler.bookings.items()
        if booking.preemptible
        or (booking.preemptible is None and any(each.preemptible for each in scheduler.config.declared_lineage(booking.queue)))
    }  # fmt: skip
    lists = (
        each for leaf in preemptor.preemptible.queues for each in preemptor.preemptible.by_size(leaf, -1e18)
    )
    assert sorted(job for each in lists for job in each) == sorted(allowed - preemptor.stopping.keys())
    assert preemptor.stopping.keys() <= scheduler.bookings.keys()
    for job, claim in preemptor.claims.items():
        assert scheduler.backlog.waiters[job] is claim.waiter
        assert all(claim.waiter is not each.waiter for each in scheduler.reservations.values())


def _check_priorities(scheduler):
    by_set, by_queue = defaultdict(Counter), defaultdict(list)
    for waiter in scheduler.backlog.waiters.values():
        job_set = waiter.set_group.job_set
        by_set[job_set.queue.name, job_set.name][waiter.priority] += 1
        for name in lineage(job_set.queue.name):
            by_queue[name].append(waiter.priority)
    assert by_set.keys() == scheduler.backlog.job_sets.keys()
    for key, job_set in scheduler.backlog.job_sets.items():
        assert (job_set.priorities.counts, job_set.priorities.top, job_set.waiting) == (
            by_set[key],
            min(by_set[key]),
            by_set[key].total(),
        )
    for name, leaf in scheduler.queues.leaves.items():
        assert leaf.tops.counts == Counter(min(counts) for key, counts in by_set.items() if key[0] == name)
    for name, queue in scheduler.queues.branches.items():
        assert (queue.tops.top, queue.waiting) == (min(by_queue[name], default=None), len(by_queue[name]))


def _check_order(scheduler):
    backlog, firsts = scheduler.backlog, {}
    for job_set in backlog.job_sets.values():
        has_rival = any(
            each is not job_set and each.queue is job_set.queue for each in backlog.job_sets.values()
        )
        assert job_set.ranked_as == job_set.priorities.top or job_set in backlog._outdated or not has_rival
    for waiter in scheduler.backlog.waiters.values():
        group = waiter.set_group.group
        assert scheduler.backlog.groups[group.key] is group
        if not group.blocked_by and waiter.set_group.job_set.backoff_deadline is None:
            firsts[group] = min(waiter.rank, firsts.get(group, waiter.rank))
    for leaf in scheduler.queues.leaves.values():
        assert list(leaf.ready) == sorted(rank for group, rank in firsts.items() if group.queue is leaf)
        assert (leaf in leaf.parent.contenders) == bool(leaf.ready)
    assert (scheduler.queues.next_job() is None) == (not firsts)
    assert set(scheduler.backlog.parked) == {
        group for group in scheduler.backlog.groups.values() if group.blocked_by
    }


def _check_nodes(scheduler):
    nodes = scheduler.fleet.nodes
    free = {name: Counter(node.spec.offered if node.spec else {}) for name, node in nodes.items()}
    gpus, placements = defaultdict(list), defaultdict(Counter)
    for booking in scheduler.bookings.values():
        for rank, placement in enumerate(booking.placements):
            free[placement.node].subtract(booking.resources_of(rank))
            gpus[placement.node] += placement.gpus
            placements[placement.node][booking.job] += 1
    for reservation in scheduler.reservations.values():
        assert scheduler.backlog.waiters[reservation.waiter.job] is reservation.waiter
        for node, replicas in reservation.nodes.items():
            free[node.name].subtract(
                {resource: amount * replicas for resource, amount in reservation.held_on_nodes.items()}
            )
    for claim in scheduler.preemptor.claims.values():
        for node, replicas in claim.nodes.items():
            free[node.name].subtract({resource: amount * replicas for resource, amount in claim.held.items()})
    for name, node in nodes.items():
        here = [scheduler.bookings[job] for job in node.jobs]
        if node.spec and any(each.paused_on(name) for each in here):
            free[name]["memory"] -= node.spec.offered["memory"]
        elif node.spec and any(map(_is_elastic, here)):
            free[name]["memory"] -= node.spec.offered["memory"] // 10
        assert (_nonzero(node.free), sorted(node.gpus_in_use), node.jobs) == (
            _nonzero(free[name]),
            sorted(gpus[name]),
            placements[name],
        )
        assert node.spec or node.jobs
    for shape, index in scheduler.fleet._indexes.values():
        expected = sorted((position(node.free), name) for name, node in nodes.items() if suits(shape, node))
        assert list(index.with_room((0, 0, 0))) == [name for _, name in expected]


def _check_queue_usage(scheduler):
    used, held = defaultdict(Counter), defaultdict(Counter)
    for booking in scheduler.bookings.values():
        for name in lineage(booking.queue):
            for rank in range(len(booking.placements)):
                used[name].update(booking.resources_of(rank))
    for group, reservation in scheduler.reservations.items():
        for name in lineage(group.queue.name):
            held[name].update(reservation.held_in_queue)
    for claim in scheduler.preemptor.claims.values():
        for name in lineage(claim.waiter.set_group.group.queue.name):
            held[name].update(
                {each: amount * sum(claim.nodes.values()) for each, amount in claim.held.items()}
            )
    for name, queue in scheduler.queues.branches.items():
        assert (_nonzero(queue.used), _nonzero(queue.held)) == (_nonzero(used[name]), _nonzero(held[name]))
    elastic = defaultdict(ElasticTotals)
    for booking in filter(_is_elastic, scheduler.bookings.values()):
        elastic[booking.queue] = elastic[booking.queue].plus(booking)
    assert scheduler.growth.elastic_by_queue == elastic
    assert scheduler.running_by_set == Counter(
        (each.queue, each.job_set) for each in scheduler.bookings.values()
    )
