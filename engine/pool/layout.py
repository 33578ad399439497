"""What a pool has to offer. Its fields are public."""

from collections.abc import Iterable

from mulligan.engine.model import Model
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec


class PoolLayout(Model):
    queues: tuple[str, ...]
    # By the name of each node that the pool knows, here or away.
    node_labels: dict[str, dict[str, str]]
    # The names of all resources that some node has.
    resources: tuple[str, ...]


def layout_of(config: Config, nodes: Iterable[NodeStatus | NodeSpec]) -> PoolLayout:
    by_name = {node.name: node for node in nodes}
    return PoolLayout(
        queues=tuple(sorted(config.all_queues)),
        node_labels={name: node.labels for name, node in by_name.items()},
        resources=tuple(sorted({name for node in by_name.values() for name in node.resources})),
    )
