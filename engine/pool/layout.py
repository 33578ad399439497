"""What a pool has to offer. Its fields are public."""

from collections.abc import Iterable

from mulligan.engine.model import Model
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import parse_stored


class PoolLayout(Model):
    queues: tuple[str, ...]
    # The labels of each node that the pool knows, here or away, by its name.
    node_labels: dict[str, dict[str, str]]
    # The most that one node has of each, with cpu in millicores and memory in bytes.
    resources: dict[str, int]


def layout_of(config: Config, nodes: Iterable[NodeStatus | NodeSpec]) -> PoolLayout:
    by_name = {node.name: node for node in nodes}
    most: dict[str, int] = {}
    for node in by_name.values():
        for name, amount in node.resources.items():
            most[name] = max(
                parse_stored(name, amount) if isinstance(amount, str) else amount, most.get(name, 0)
            )
    return PoolLayout(
        queues=tuple(sorted(config.all_queues)),
        node_labels={name: node.labels for name, node in by_name.items()},
        resources=most,
    )
