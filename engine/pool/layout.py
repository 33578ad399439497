"""What a pool has to offer. Its fields are public."""

from collections.abc import Iterable

from pydantic import Field

from mulligan.engine.model import Model
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec, Runtime
from mulligan.engine.spec.quantities import parse_stored


class PoolLayout(Model):
    queues: tuple[str, ...]
    # The labels of each node that the pool knows, here or away, by its name.
    node_labels: dict[str, dict[str, str]]
    # The most that one node has of each, with cpu in millicores and memory in bytes.
    resources: dict[str, int]
    # The resources of each node that takes a job with no image and no tolerations.
    node_resources: dict[str, dict[str, int]] = Field(default_factory=dict)


def layout_of(config: Config, nodes: Iterable[NodeStatus | NodeSpec]) -> PoolLayout:
    by_name = {node.name: node for node in nodes}
    amounts = {
        node.name: {
            name: parse_stored(name, amount) if isinstance(amount, str) else amount
            for name, amount in node.resources.items()
        }
        for node in by_name.values()
    }
    most: dict[str, int] = {}
    for each in amounts.values():
        most |= {name: max(amount, most.get(name, 0)) for name, amount in each.items()}
    return PoolLayout(
        queues=tuple(sorted(config.all_queues)),
        node_labels={name: node.labels for name, node in by_name.items()},
        resources=most,
        node_resources={
            name: amounts[name]
            for name, node in by_name.items()
            if node.runtime is Runtime.PROCESS
            and all(each.effect == "PreferNoSchedule" for each in node.taints)
        },
    )
