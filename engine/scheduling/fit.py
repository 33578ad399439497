"""Whether a shape could ever fit: on empty nodes, cordoned and absent ones included."""

from collections import Counter
from collections.abc import Iterable, Mapping

from mulligan.engine.model import Model
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.node import InCluster, NodeSpec
from mulligan.engine.spec.pod import taint_keys_for
from mulligan.engine.spec.quantities import LARGEST, MEMORY, Amounts, describe_amount
from mulligan.engine.spec.queue import lineage
from mulligan.engine.words import shortened

# A round's result holds one for each of its failures.
_MOST_MESSAGE_BYTES = 1_000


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
    # With a refusal: the most memory at which the shape would fit, if any would.
    most_memory: int | None = None
    message: str | None = None


def mismatch(shape: Shape, node: NodeSpec) -> str | None:
    """Why the node is wrong for the shape at any size, as the end of the sentence "The node ..."."""
    for label, value in shape.selector.items():
        if node.labels.get(label) != value:
            return f"lacks the label {label}={value}"
    for taint in node.taints:
        is_for_its_resource = (
            node.cluster and taint.effect == "NoSchedule" and taint.key in taint_keys_for(shape.resources)
        )
        if (
            taint.effect != "PreferNoSchedule"
            and not is_for_its_resource
            and not any(each.tolerates(taint) for each in shape.tolerations)
        ):
            return f"has the taint {taint.key}"
    if node.cluster:
        return _refusal_by_agent(shape, node.cluster)
    if shape.needs_containers and not node.ignore_images:
        return "runs no containers and was not started with --ignore-images"
    return None


def _refusal_by_agent(shape: Shape, cluster: InCluster) -> str | None:
    if not shape.needs_containers:
        return "runs only jobs that have an image"
    if shape.namespace and cluster.namespaces is not None and shape.namespace not in cluster.namespaces:
        return f"has an agent without --namespace {shape.namespace}"
    if cluster.powers is not None and (
        lacking := [each for each in shape.powers if each not in cluster.powers]
    ):
        return f"has an agent without --allow {' --allow '.join(lacking)}"
    if shape.needs_store and not cluster.can_use_store:
        return "has an agent without --store-image, which inputs and outputs need"
    return None


def copies(demand: Mapping[str, int], supply: Mapping[str, int]) -> int:
    """How many times the demand goes into the supply."""
    fitting = (supply.get(resource, 0) // amount for resource, amount in demand.items() if amount)
    return max(0, min(fitting, default=LARGEST))


def holds_all(shape: Shape, nodes: Iterable[NodeSpec]) -> bool:
    missing = shape.replicas
    for node in nodes:
        if node.name not in shape.avoid and not mismatch(shape, node):
            missing -= copies(shape.resources, node.resources)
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
    suitable = [node for node in fleet.nodes if node.name not in shape.avoid and not mismatch(shape, node)]
    most = _most_memory_on(shape, suitable) or (LARGEST if patient else 0)
    for _, limit in limits:
        others_fit = all(
            amount <= limit.get(each, amount) for each, amount in shape.total.items() if each != MEMORY
        )
        most = min(most, limit.get(MEMORY, LARGEST) // shape.replicas if others_fit else 0)
    return FitResult(
        fits=False,
        may_wait=patient and not over_limit,
        most_memory=most if 0 < most < shape.memory else None,
        message=shortened(
            f"The job needs {shape.describe()}, but {over_limit or _shortage(shape, suitable, fleet)}."
            + ("" if over_limit or not suitable else _kept_off(shape, fleet)),
            _MOST_MESSAGE_BYTES,
        ),
    )


def _most_memory_on(shape: Shape, nodes: list[NodeSpec]) -> int:
    others = {resource: amount for resource, amount in shape.resources.items() if resource != MEMORY}
    sizes = Counter((copies(others, node.resources), node.resources.get(MEMORY, 0)) for node in nodes)
    low, high = 0, max((memory for _, memory in sizes), default=0)
    while low < high:
        middle = (low + high + 1) // 2
        members = sum(count * min(slots, memory // middle) for (slots, memory), count in sizes.items())
        low, high = (middle, high) if members >= shape.replicas else (low, middle - 1)
    return low


def _kept_off(shape: Shape, fleet: FleetView) -> str:
    """Names a node that is large enough, and what keeps the job off it."""
    for node in fleet.nodes:
        if copies(shape.resources, node.resources) and (cause := mismatch(shape, node)):
            return f" Node {node.name} is large enough, but {cause}."
    return ""


def _shortage(shape: Shape, suitable: list[NodeSpec], fleet: FleetView) -> str:
    if not fleet.nodes:
        return "the pool has no nodes"
    if not suitable:
        causes = Counter(mismatch(shape, node) or "was already tried" for node in fleet.nodes)
        return "no node suits it: " + "; ".join(
            f"{count} of {len(fleet.nodes)} {cause}" for cause, count in causes.most_common(5)
        )
    if members := sum(copies(shape.resources, node.resources) for node in suitable):
        return f"the suitable nodes together hold only {members}"
    most = {
        resource: max(node.resources.get(resource, 0) for node in suitable) for resource in shape.resources
    }
    if short := [
        describe_amount(each, amount) for each, amount in most.items() if amount < shape.resources[each]
    ]:
        return f"the most on a suitable node is {' and '.join(short)}"
    return "no one node has all of that"
