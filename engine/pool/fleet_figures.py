"""The nodes' capacity and health, as metrics give them."""

from collections import Counter
from typing import NamedTuple, get_args

from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.pool.status import NodeState, state_of
from mulligan.engine.scheduling.node_set import NodeSet
from mulligan.engine.spec.node import GROUP_LABEL
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY

NODES, TROUBLE = "mulligan_nodes", "mulligan_node_trouble"
CAPACITY = {
    CPU: "mulligan_capacity_cpu_cores",
    MEMORY: "mulligan_capacity_memory_bytes",
    GPU: "mulligan_capacity_gpus",
}


class Series(NamedTuple):
    metric: str
    state: str
    node: str | None = None


def fleet_figures(fleet: NodeSet, learned: LearnedState) -> dict[Series, float]:
    """Count the nodes and their capacity by state, and name those that are not ready.

    A pilot is never named: each has a new name, and a series lasts as long as its worker.
    """
    sums = Counter(
        {Series(metric, state): 0 for metric in (NODES, *CAPACITY.values()) for state in get_args(NodeState)}
    )
    for node in fleet.nodes.values():
        if node.spec and not node.spec.group:
            sums[Series(NODES, state := state_of(node, learned))] += 1
            for resource, metric in CAPACITY.items():
                sums[Series(metric, state)] += node.spec.offered.get(resource, 0)
            if state != "Ready" and GROUP_LABEL not in node.spec.labels:
                sums[Series(TROUBLE, state, node.name)] = 1
    return {each: amount / 1000 if each.metric == CAPACITY[CPU] else amount for each, amount in sums.items()}
