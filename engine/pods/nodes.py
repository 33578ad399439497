"""What a cluster's node offers a pool."""

import hashlib
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.spec.node import MOST_GPUS, MOST_NODE_LABELS, MOST_TAINTS, NodeSpec, Taint
from mulligan.engine.spec.pod import POOL_NAMES, Json, at_once, containers_of, table, tables
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, Amounts, parse_stored
from mulligan.engine.spec.resources import MOST_RESOURCES

_LONGEST_NAME = 100
_LONGEST_KEY = 200
# These taints come and go with a node's health. Kept, they would make jobs unschedulable for good.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)


class ForeignPod(NamedTuple):
    """Someone else's pod."""

    node: str
    requests: Amounts
    # Whether the pod is there for as long as the node is.
    is_permanent: bool


def name_in_pool(prefix: str | None, node: str) -> str:
    name = f"{prefix}.{node}" if prefix else node
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _amounts(figures: Json) -> Amounts:
    return {
        POOL_NAMES.get(name, name): parse_stored(name, text)
        for name, text in figures.items()
        if name != "pods"
    }


def foreign_pod_of(pod: Json) -> ForeignPod | None:
    spec = pod["spec"]
    if not spec.get("nodeName") or table(pod, "status").get("phase") in ("Succeeded", "Failed"):
        return None
    requests = at_once(spec, [_amounts(table(each, "resources", "requests")) for each in containers_of(spec)])
    requests |= _amounts(table(spec, "resources", "requests"))
    add_to(requests, _amounts(table(spec, "overhead")), 1)
    owners = {each["kind"] for each in tables(pod["metadata"], "ownerReferences")}
    return ForeignPod(spec["nodeName"], requests, is_permanent=bool(owners & {"DaemonSet", "Node"}))


def essentials_of(node: Json) -> Json:
    """Reduce a Kubernetes node to the fields that matter, without what changes at every heartbeat."""
    status, ready = table(node, "status"), {"type": "Ready", "status": str(is_ready(node))}
    return {
        "metadata": {"labels": table(node, "metadata", "labels")},
        "spec": table(node, "spec"),
        "status": {
            key: status[key] for key in ("allocatable", "addresses", "daemonEndpoints") if key in status
        }
        | {"conditions": [ready]},
    }


def is_ready(node: Json) -> bool:
    conditions = tables(table(node, "status"), "conditions")
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def offer_of(node: Json, foreign_pods: Iterable[ForeignPod], base: NodeSpec) -> NodeSpec:
    """Work out what a node offers. `base` has its name, its cluster, and the operator's labels and taints."""
    assert base.cluster
    allocatable = {CPU: 0, MEMORY: 0} | {
        name: min(amount, MOST_GPUS) if name == GPU else amount
        for name, amount in _amounts(table(node, "status", "allocatable")).items()
        if amount and len(name) <= _LONGEST_NAME
    }
    fixed: Amounts = {}
    taken: Amounts = {}
    most_pods = parse_stored("pods", table(node, "status", "allocatable").get("pods", "0"))
    for foreign_pod in foreign_pods:
        most_pods -= 1
        add_to(fixed if foreign_pod.is_permanent else taken, foreign_pod.requests, 1)
    taints = [each for each in tables(table(node, "spec"), "taints") if len(each["key"]) <= _LONGEST_KEY]
    passing = [each for each in taints if each["key"].startswith(_PASSING_TAINTS)]
    lasting = (
        Taint(key=each["key"], value=each.get("value", ""), effect=each["effect"])
        for each in taints
        if each not in passing
    )
    closed = next(
        (f"It has the taint {each['key']}." for each in passing if each["effect"] != "PreferNoSchedule"), None
    )
    if table(node, "spec").get("unschedulable"):
        closed = "It is cordoned in Kubernetes."
    labels = {
        key: value for key, value in table(node, "metadata", "labels").items() if len(key) <= _LONGEST_KEY
    }
    return base.but(
        resources={
            name: max(amount - fixed.get(name, 0), 0)
            for name, amount in sorted(islice(allocatable.items(), MOST_RESOURCES))
        },
        labels=dict(islice((base.labels | labels | base.labels).items(), MOST_NODE_LABELS)),
        taints=(*base.taints, *lasting)[:MOST_TAINTS],
        cluster=base.cluster.but(
            most_pods=max(most_pods, 0),
            taken={name: amount for name, amount in taken.items() if amount},
            closed=closed,
        ),
    )
