"""The pages of a pool and of its rounds."""

from collections.abc import Sequence
from itertools import islice

from mulligan.engine.pages.markdown import MOST_ITEMS, link, page, section, sentence, text
from mulligan.engine.pool import status
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.retry.round import Gate, Probe, Round, RoundDecision, RoundInput
from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import CPU, MEMORY, describe_amounts, describe_memory
from mulligan.engine.words import count

# Each takes a look at every node.
_MOST_WAITS = 10
_GATES: dict[Gate, str] = {
    "memory": "Do the grown jobs fit?",
    "nodes": "Does an untried node fit?",
    "unplaced": "Could the unplaced shapes ever fit?",
}


def details(pool: PoolMachine) -> str:
    scheduler, nodes = pool.scheduler, sum(not each.group for each in pool.scheduler.fleet.specs)
    first_queues = islice(status.queue_statuses(scheduler), MOST_ITEMS)
    first_nodes = islice(status.node_statuses(scheduler, pool.learned), MOST_ITEMS)
    waiting = [each for each in scheduler.backlog.groups.values() if each.set_groups]
    return page(
        f"{count(len(scheduler.backlog.waiters), 'job')} waiting and {len(scheduler.bookings)} running, "
        f"on {count(nodes, 'node')}. {count(pool.rounds.number, 'round')} so far.",
        section("Why jobs wait", [_wait(pool, each) for each in waiting[:_MOST_WAITS]], len(waiting)),
        section("Queues", list(map(_queue, first_queues)), len(scheduler.queues.branches)),
        section("Nodes", list(map(_node, first_nodes)), nodes),
        section("Input that was set aside", list(map(sentence, pool.rejected.values()))),
    )


def _wait(pool: PoolMachine, alike: ShapeGroup) -> str:
    """Explain the jobs of one queue and shape by the first of them."""
    heaps = [each.heap for each in alike.set_groups.values()]
    *_, first = min(entry for heap in heaps for entry in heap)
    others = sum(map(len, heaps)) - 1
    reasons = " ".join(each.words() for each in pool.why(first)) or "It is about to be placed."
    return f"{text(first)}{f' and {others} like it' if others else ''}: {sentence(reasons)}"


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
    paused = f". {text(status.describe_paused(node), 300)}" if node.paused else ""
    return f"{text(node.name)}: {node.state}, {count(node.jobs, 'job')}, {used}{elastic}{paused}"


def round_summary(work: RoundInput) -> str:
    return f"{count(len(work.failures), 'failure')} and {count(len(work.unplaced), 'unplaced shape')}"


def round_details(planning: Round, probes: Sequence[tuple[Gate, Probe]], namespace: str) -> str:
    counts = planning.result("").summary
    decisions = ", ".join(f"{number} {text(decision)}" for decision, number in counts.decisions.items())
    return page(
        f"{count(counts.failures, 'failure')}, {count(counts.probed_shapes, 'probed shape')} and "
        f"{count(counts.probe_calls, 'probe call')}." + (f" Decisions: {decisions}." if decisions else ""),
        *(
            section(
                f"{_GATES[gate]} {count(len(probe.queries), 'shape')} in {count(probe.calls, 'call')}",
                [_shape(each, probe.fit(each)) for each in probe.queries[:MOST_ITEMS]],
                len(probe.queries),
            )
            for gate, probe in probes
        ),
        section(
            "Failures", [_decision(each, namespace) for each in planning.decided(MOST_ITEMS)], counts.failures
        ),
    )


def _shape(query: FitQuery, fit: FitResult | None) -> str:
    answer = "not probed" if not fit else "fits" if fit.fits else f"no. {sentence(fit.message or '')}"
    asked = describe_amounts(query.shape.resources)
    return (
        f"{asked if len(query.shape.resources) <= 2 else sentence(asked)} "
        f"in queue {text(query.queue)}: {answer}"
    )


def _decision(decided: RoundDecision, namespace: str) -> str:
    terms = ""
    if decided.delay_seconds is not None:
        terms = (
            f" with {describe_memory(decided.memory_bytes)} in "
            f"{format_duration(round(decided.delay_seconds, 1))}"
        )
    return (
        f"{link(text(decided.job), namespace, decided.job)}, attempt {decided.attempt}: "
        f"{text(decided.category)}, so {text(decided.decision)}{terms}"
    )
