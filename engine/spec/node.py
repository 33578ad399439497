"""Nodes, their taints, and the tolerations that answer them."""

import operator
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from mulligan.engine.model import Model
from mulligan.engine.spec.base import Name, NodeName, Spec, any_case, error_at
from mulligan.engine.spec.quantities import DISK, GPU, Amounts
from mulligan.engine.spec.resources import MOST_RESOURCES, Resources

MOST_GPUS = 1024
MOST_NODE_LABELS = 256
# The label of a machine that has joined a stack with an access file.
REMOTE_LABEL = "mulligan/remote"
# The label of a group, and of each of its pilots. Its value is the group's name.
GROUP_LABEL = "mulligan/group"
MOST_TAINTS = 32

Effect = Annotated[
    Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
    any_case("NoSchedule", "PreferNoSchedule", "NoExecute"),
]
LabelValue = Annotated[str, Field(max_length=200)]
Labels = Annotated[dict[Name, LabelValue], Field(max_length=64)]


class Runtime(StrEnum):
    """What a node makes of an attempt. A job's image does not tell, since a machine may ignore images."""

    PROCESS = "process"
    POD = "pod"


class Taint(Spec):
    key: Name
    value: LabelValue = ""
    effect: Effect = "NoSchedule"


class Toleration(Spec):
    key: LabelValue = ""
    operator: Annotated[Literal["Equal", "Exists"], any_case("Equal", "Exists")] = "Equal"
    value: LabelValue = ""
    effect: Effect | None = None

    @model_validator(mode="after")
    def _has_a_key_to_compare(self) -> Self:
        if self.operator == "Equal" and not self.key:
            raise ValueError("a toleration needs a key. To tolerate every taint, write {operator: Exists}.")
        return self

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in (None, taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class InCluster(Model):
    """What only a node of a Kubernetes cluster has."""

    name: str
    # What other people's pods hold, for now. It does not change what could ever fit.
    taken: Amounts = Field(default_factory=dict)
    # Why the cluster gives the node no new pods, for now.
    closed: str | None = None
    # What the agent allows. None allows all.
    namespaces: tuple[str, ...] | None = None
    privileges: Annotated[tuple[str, ...] | None, Field(alias="powers")] = None
    can_use_store: bool = False
    # The node's limit, less other people's pods.
    most_pods: int | None = None


class Lifetime(Model):
    """When a node ends, as one does in a batch allocation."""

    # The length of its allocation. It takes jobs from `ready_at`, and stops them at `drains_at`.
    walltime: float
    ready_at: float
    drains_at: float
    # Whether no longer node can be had in its place.
    is_longest: bool = True


class GroupOffer(Model):
    """What a group could give. The pool knows a group as a node that takes no job itself."""

    # What the largest pilots offer. There is more than one where none is the largest in every resource.
    sizes: tuple[Amounts, ...]
    # Whether every pilot has a whole size, however little waits.
    is_whole: bool = False
    least_gpus: int = 0
    most_pilots: int
    most_queued: int
    usual_walltime: float | None = None
    longest_walltime: float | None = None
    idle_after: float | None = None


_WhenSet = Field(exclude_if=operator.not_)


class NodeSpec(Spec):
    name: NodeName
    resources: Resources = Field(default_factory=dict)
    labels: Annotated[dict[Name, LabelValue], Field(max_length=MOST_NODE_LABELS)] = Field(
        default_factory=dict
    )
    taints: Annotated[tuple[Taint, ...], Field(max_length=MOST_TAINTS)] = ()
    ignore_images: bool = False
    runtime: SkipJsonSchema[Runtime] = Runtime.PROCESS
    cluster: SkipJsonSchema[InCluster | None] = None
    # Why the node takes no work for now. The pool sets this from the node's session.
    unhealthy: SkipJsonSchema[str | None] = None
    has_apptainer: Annotated[SkipJsonSchema[bool], _WhenSet] = False
    lifetime: Annotated[SkipJsonSchema[Lifetime | None], _WhenSet] = None
    group: Annotated[SkipJsonSchema[GroupOffer | None], _WhenSet] = None

    @property
    def sizes(self) -> list[tuple[Amounts, int]]:
        """The empty nodes that it stands for: each size, with how many there could be."""
        if self.group:
            return [(size, self.group.most_pilots) for size in self.group.sizes]
        return [(self.resources, 1)]

    @property
    def walltime(self) -> float | None:
        if self.group:
            return self.group.longest_walltime
        return self.lifetime.walltime if self.lifetime else None

    @property
    def offered(self) -> Amounts:
        if not self.cluster:
            return self.resources
        return {
            name: max(amount - self.cluster.taken.get(name, 0), 0) for name, amount in self.resources.items()
        }

    @property
    def closed(self) -> str | None:
        return self.cluster.closed if self.cluster else self.unhealthy

    def with_measured_disk(self, size: int) -> Self:
        """Give the node a `disk`, unless it declares one."""
        if DISK in self.resources or len(self.resources) >= MOST_RESOURCES:
            return self
        return self.but(resources=dict(sorted((self.resources | {DISK: size}).items())))

    @model_validator(mode="before")
    @classmethod
    def _a_stored_cluster_runs_pods(cls, data: Any) -> Any:
        return {"runtime": Runtime.POD} | data if isinstance(data, dict) and data.get("cluster") else data

    @field_validator("resources")
    @classmethod
    def _gpus_can_be_listed(cls, resources: Amounts) -> Amounts:
        if resources.get(GPU, 0) > MOST_GPUS:
            raise error_at(GPU, message=f"a node has at most {MOST_GPUS} GPUs.")
        return resources
