"""Nodes as Slurm's commands list them: once for each partition that they are in."""

from typing import NamedTuple

from mulligan.adapters.slurm.script.placement import PARTITION_LABEL, default_partition
from mulligan.client import BlockingClient, NodeStatus
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, parse_stored


class NodeRow(NamedTuple):
    name: str
    partition: str
    is_default: bool
    state: str
    reason: str
    cpus: int
    used_cpus: int
    mebibytes: int
    used_mebibytes: int
    gres: str
    features: str


def node_rows(client: BlockingClient) -> list[NodeRow]:
    """List the nodes that can run a script."""
    nodes = [each for each in client.nodes() if not each.cluster]
    default = default_partition(each.labels for each in nodes)
    return [
        _row(node, partition, partition == default)
        for node in nodes
        for partition in dict.fromkeys((default, node.labels.get(PARTITION_LABEL, default)))
    ]


def _row(node: NodeStatus, partition: str, is_default: bool) -> NodeRow:
    has, used = (
        {name: parse_stored(name, amounts.get(name, "0")) for name in (CPU, MEMORY, GPU)}
        for amounts in (node.resources, node.used)
    )
    state = "idle" if not node.jobs else "allocated" if used[CPU] >= has[CPU] else "mixed"
    if node.state != "Ready":
        state = "down" if node.state == "Away" else "draining" if node.jobs else "drained"
    labels = {key: value for key, value in node.labels.items() if key != PARTITION_LABEL and "/" not in key}
    return NodeRow(
        name=node.name,
        partition=partition,
        is_default=is_default,
        state=state,
        reason=node.reason or "none",
        cpus=has[CPU] // 1000,
        used_cpus=min(-(-used[CPU] // 1000), has[CPU] // 1000),
        mebibytes=has[MEMORY] >> 20,
        used_mebibytes=used[MEMORY] >> 20,
        gres=f"gpu:{has[GPU]}" if has[GPU] else "(null)",
        features=",".join(key if value in ("", "true") else value for key, value in labels.items())
        or "(null)",
    )
