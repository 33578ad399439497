"""A pool's page."""

from itertools import islice

from mulligan.engine.pages.markdown import MOST_ITEMS, page, section, sentence, text
from mulligan.engine.pool import status
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.spec.quantities import CPU, MEMORY
from mulligan.engine.words import count


def details(pool: PoolMachine) -> str:
    scheduler, nodes = pool.scheduler, sum(1 for _ in pool.scheduler.fleet.specs)
    first_queues = islice(status.queue_statuses(scheduler), MOST_ITEMS)
    first_nodes = islice(status.node_statuses(scheduler, pool.learned), MOST_ITEMS)
    return page(
        f"{count(len(scheduler.backlog.waiters), 'job')} waiting and {len(scheduler.bookings)} running, "
        f"on {count(nodes, 'node')}. {count(pool.rounds.number, 'round')} so far.",
        section("Queues", list(map(_queue, first_queues)), len(scheduler.queues.branches)),
        section("Nodes", list(map(_node, first_nodes)), nodes),
        section("Input that was set aside", list(map(sentence, pool.rejected.values()))),
    )


def _queue(queue: status.QueueStatus) -> str:
    return (
        f"{text(queue.name)}: {queue.waiting} waiting, {queue.running} running, "
        f"{queue.dominant_share:.0%} of the fleet"
    )


def _node(node: status.NodeStatus) -> str:
    used = ", ".join(
        f"{status.in_use(node, each)} {each}" for each in (CPU, MEMORY) if each in node.resources
    )
    elastic = f". Elastic: {status.describe_elastic(node.elastic)}" if node.elastic else ""
    return f"{text(node.name)}: {node.state}, {count(node.jobs, 'job')}, {used}{elastic}"
