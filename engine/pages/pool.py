"""A pool's page."""

from mulligan.engine.pages.markdown import MOST_ITEMS, page, section, text
from mulligan.engine.pool import status
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.spec.quantities import CPU, MEMORY
from mulligan.engine.words import count


def details(pool: PoolMachine) -> str:
    queues, nodes = status.queue_statuses(pool.scheduler), status.node_statuses(pool.scheduler, pool.learned)
    return page(
        f"{count(len(pool.scheduler.backlog.waiters), 'job')} waiting "
        f"and {len(pool.scheduler.bookings)} running, "
        f"on {count(len(nodes), 'node')}. {count(pool.rounds.number, 'round')} so far.",
        section("Queues", list(map(_queue, queues[:MOST_ITEMS])), len(queues)),
        section("Nodes", list(map(_node, nodes[:MOST_ITEMS])), len(nodes)),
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
    return f"{text(node.name)}: {node.state}, {count(node.jobs, 'job')}, {used}"
