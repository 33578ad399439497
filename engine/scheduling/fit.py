"""Whether a shape could ever fit: on empty nodes, cordoned and absent ones included."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from mulligan.engine.model import Model
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.node import GROUP_LABEL, REMOTE_LABEL, InCluster, NodeSpec, Runtime
from mulligan.engine.spec.pod import taint_keys_for
from mulligan.engine.spec.quantities import DISK, LARGEST, MEMORY, Amounts, describe_amount, disk_in
from mulligan.engine.spec.queue import lineage
from mulligan.engine.words import shortened

# A round's result holds one for each of its failures.
_MOST_MESSAGE_BYTES = 1_000


class FitCause(StrEnum):
    """Why a shape could never fit. Users read the values in JSON."""

    QUEUE_LIMIT = "queue-limit"
    NO_NODES = "no-nodes"
    NO_SUITABLE_NODE = "no-suitable-node"
    TOO_MANY_REPLICAS = "too-many-replicas"
    TOO_LARGE = "too-large"
    TOO_LONG = "too-long"


class NodeCause(StrEnum):
    """Why a node cannot take a job, now or ever. Users read the values in JSON."""

    LABEL = "label"
    EXCLUDED = "excluded"
    TAINT = "taint"
    RUNTIME = "runtime"
    NOT_ALLOWED = "not-allowed"
    AWAY = "away"
    UNHEALTHY = "unhealthy"
    CORDONED = "cordoned"
    QUARANTINED = "quarantined"
    ALREADY_TRIED = "already-tried"
    HELD = "held"
    ENDING = "ending"
    POD_LIMIT = "pod-limit"
    INSUFFICIENT = "insufficient"


class NodeReason(NamedTuple):
    cause: NodeCause
    # The end of the sentence "The node ...".
    text: str


ALREADY_TRIED = NodeReason(NodeCause.ALREADY_TRIED, "was already tried")
ENDS_TOO_SOON = NodeReason(NodeCause.ENDING, "ends too soon")


class FleetView(Model):
    nodes: tuple[NodeSpec, ...] = ()
    limits: dict[str, Amounts]
    wait_for_nodes: bool = False


class FitQuery(Model):
    queue: str
    shape: Shape


class FitResult(Model):
    fits: bool
    # No known node would do, but one may yet join.
    may_wait: bool = False
    # After a refusal, the most memory at which the shape would fit, if any would.
    most_memory: int | None = None
    most_disk: Annotated[int | None, Field(exclude_if=operator.not_)] = None
    cause: FitCause | None = None
    message: str | None = None


def mismatch(shape: Shape, node: NodeSpec) -> NodeReason | None:
    """Return why the node is wrong for the shape at any size."""
    names = node.name, node.labels.get(GROUP_LABEL)
    if not shape.excluded_nodes.isdisjoint(names) or (shape.nodes and shape.nodes.isdisjoint(names)):
        return NodeReason(NodeCause.EXCLUDED, "is ruled out by the job's `nodes` or `excludeNodes`")
    for label, value in shape.selector.items():
        if node.labels.get(label) != value:
            return NodeReason(NodeCause.LABEL, f"lacks the label {label}={value}")
    if shape.needs_stack_disk and REMOTE_LABEL in node.labels:
        return NodeReason(
            NodeCause.LABEL,
            "cannot see the job's files on the stack's machine "
            "(submit it again with `inputs` and a `store`, or under `sharedFilesystem`)",
        )
    if shape.counts_disk and disk_in(node.resources):
        return NodeReason(NodeCause.INSUFFICIENT, "has its disk in bytes (give `disk` a unit, as in 20Gi)")
    for taint in node.taints:
        is_for_its_resource = (
            node.cluster and taint.effect == "NoSchedule" and taint.key in taint_keys_for(shape.resources)
        )
        if (
            taint.effect != "PreferNoSchedule"
            and not is_for_its_resource
            and not any(each.tolerates(taint) for each in shape.tolerations)
        ):
            return NodeReason(NodeCause.TAINT, f"has the taint {taint.key}")
    if node.cluster and not shape.needs_containers:
        return NodeReason(NodeCause.RUNTIME, "runs only jobs that have an image")
    if node.cluster and shape.needs_runtime is Runtime.PROCESS:
        return NodeReason(NodeCause.RUNTIME, "cannot run a job that needs Apptainer")
    if node.cluster:
        flags = _flags_lacking(shape, node.cluster)
        return NodeReason(NodeCause.NOT_ALLOWED, f"has an agent without {flags}") if flags else None
    if not shape.needs_containers or node.ignore_images:
        return None
    if shape.needs_runtime is Runtime.POD:
        return NodeReason(NodeCause.RUNTIME, "runs no pods and was not started with --ignore-images")
    if not node.has_apptainer:
        return NodeReason(NodeCause.RUNTIME, "has no Apptainer and was not started with --ignore-images")
    return None


def is_too_brief(shape: Shape, node: NodeSpec) -> bool:
    """Whether the node's whole life is shorter than the job's time limit."""
    return bool(shape.time_limit and node.walltime and node.walltime < shape.time_limit)


def may_ever_take(shape: Shape, node: NodeSpec) -> bool:
    return node.name not in shape.avoid and not mismatch(shape, node) and not is_too_brief(shape, node)


def _flags_lacking(shape: Shape, cluster: InCluster) -> str | None:
    if shape.namespace and cluster.namespaces is not None and shape.namespace not in cluster.namespaces:
        return f"--namespace {shape.namespace}"
    if cluster.privileges is not None and (
        lacking := [each for each in shape.privileges if each not in cluster.privileges]
    ):
        return f"--allow {' --allow '.join(lacking)}"
    if shape.needs_store and not cluster.can_use_store:
        return "--store-image, which inputs and outputs need"
    return None


def copies(demand: Mapping[str, int], supply: Mapping[str, int]) -> int:
    """Return how many times the demand goes into the supply."""
    fitting = (supply.get(resource, 0) // amount for resource, amount in demand.items() if amount)
    return max(0, min(fitting, default=LARGEST))


def replicas_on(node: NodeSpec, shape: Shape) -> int:
    return max(min(copies(shape.resources, size), shape.most_per_node) * count for size, count in node.sizes)


def able_nodes(shape: Shape, nodes: Iterable[NodeSpec]) -> Iterator[NodeSpec]:
    """Yield the nodes that may ever take the shape. A group stands for its pilots, which come and go."""
    groups, pilots = set(), []
    for node in nodes:
        if not may_ever_take(shape, node):
            continue
        if node.group:
            groups.add(node.name)
        if GROUP_LABEL in node.labels and not node.group:
            pilots.append(node)
        else:
            yield node
    yield from (each for each in pilots if each.labels[GROUP_LABEL] not in groups)


def holds_all(shape: Shape, nodes: Iterable[NodeSpec]) -> bool:
    missing = shape.replicas
    for node in able_nodes(shape, nodes):
        missing -= replicas_on(node, shape)
        if missing <= 0:
            return True
    return False


def check_fit(query: FitQuery, fleet: FleetView) -> FitResult:
    shape = query.shape
    limits = [(name, fleet.limits[name]) for name in lineage(query.queue) if name in fleet.limits]
    over_limit = next(
        (
            f"queue {name} is limited to {describe_amount(resource, limit[resource])}"
            for name, limit in limits
            for resource, amount in shape.total.items()
            if amount > limit.get(resource, amount)
        ),
        None,
    )
    if not over_limit and holds_all(shape, fleet.nodes):
        return FitResult(fits=True)
    patient = fleet.wait_for_nodes or not fleet.nodes
    suitable = list(able_nodes(shape, fleet.nodes))

    def most_of(resource: str) -> int | None:
        most = _most_on(shape, suitable, resource) or (LARGEST if patient else 0)
        for _, limit in limits:
            others_fit = all(
                amount <= limit.get(each, amount) for each, amount in shape.total.items() if each != resource
            )
            most = min(most, limit.get(resource, LARGEST) // shape.replicas if others_fit else 0)
        return most if 0 < most < shape.resources[resource] else None

    cause, lack = (FitCause.QUEUE_LIMIT, over_limit) if over_limit else _shortage(shape, suitable, fleet)
    return FitResult(
        fits=False,
        cause=cause,
        may_wait=patient and not over_limit,
        most_memory=most_of(MEMORY),
        most_disk=most_of(DISK) if disk_in(shape.resources) else None,
        message=shortened(
            f"The job needs {shape.describe()}, but {lack}."
            + ("" if over_limit or not suitable else _kept_off(shape, fleet)),
            _MOST_MESSAGE_BYTES,
        ),
    )


def _most_on(shape: Shape, nodes: list[NodeSpec], resource: str) -> int:
    others = {each: amount for each, amount in shape.resources.items() if each != resource}
    sizes = Counter[tuple[int, int]]()
    for node in nodes:
        for size, count in node.sizes:
            sizes[min(copies(others, size), shape.most_per_node), size.get(resource, 0)] += count
    low, high = 0, max((amount for _, amount in sizes), default=0)
    while low < high:
        middle = (low + high + 1) // 2
        members = sum(count * min(slots, amount // middle) for (slots, amount), count in sizes.items())
        low, high = (middle, high) if members >= shape.replicas else (low, middle - 1)
    return low


def _kept_off(shape: Shape, fleet: FleetView) -> str:
    """Name a node that is large enough, and what keeps the job off it."""
    for node in fleet.nodes:
        if copies(shape.resources, node.resources) and (reason := mismatch(shape, node)):
            return f" Node {node.name} is large enough, but {reason.text}."
    return ""


def _shortage(shape: Shape, suitable: list[NodeSpec], fleet: FleetView) -> tuple[FitCause, str]:
    if not fleet.nodes:
        return FitCause.NO_NODES, "the pool has no nodes"
    brief = [each for each in fleet.nodes if is_too_brief(shape, each) and not mismatch(shape, each)]
    if shape.time_limit and brief and holds_all(shape.but(time_limit=None), (*brief, *suitable)):
        limit, longest = map(format_duration, (shape.time_limit, max(each.walltime or 0 for each in brief)))
        return FitCause.TOO_LONG, f"its time limit is {limit}, and a node that suits it lasts only {longest}"
    if not suitable:
        reasons = Counter(
            mismatch(shape, node) or (ENDS_TOO_SOON if node in brief else ALREADY_TRIED)
            for node in fleet.nodes
        )
        return FitCause.NO_SUITABLE_NODE, "no node suits it: " + "; ".join(
            f"{count} of {len(fleet.nodes)} {reason.text}" for reason, count in reasons.most_common(5)
        )
    if members := sum(replicas_on(node, shape) for node in suitable):
        return FitCause.TOO_MANY_REPLICAS, f"the suitable nodes together hold only {members}"
    most = {
        resource: max(node.resources.get(resource, 0) for node in suitable) for resource in shape.resources
    }
    if short := [
        describe_amount(each, amount) for each, amount in most.items() if amount < shape.resources[each]
    ]:
        return FitCause.TOO_LARGE, f"the most on a suitable node is {' and '.join(short)}"
    return FitCause.TOO_LARGE, "no one node has all of that"
