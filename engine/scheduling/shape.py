"""All that placement needs to know about a job."""

import operator
from collections.abc import Hashable
from typing import Annotated

from pydantic import Field, PlainSerializer

from mulligan.engine.model import Model
from mulligan.engine.scheduling.growth import GrowthRule
from mulligan.engine.spec.node import GROUP_LABEL, REMOTE_LABEL, Runtime, Toleration
from mulligan.engine.spec.quantities import DISK, MEMORY, Amounts, describe_amounts, is_size

_NodeNames = Annotated[
    frozenset[str], PlainSerializer(sorted, list[str], when_used="json"), Field(exclude_if=operator.not_)
]


class Sizing(Model):
    """What lets the pool choose a job's memory from its template's history."""

    template: str
    misses: int = 0
    too_small: int = 0
    # A learned size to try again as it was, on another node.
    pinned: int | None = None
    # The most that the job's policy would grow it to.
    most: int | None = None
    # A job that must not run twice cannot afford a low guess.
    only_up: bool = False

    def after_miss(self, size: int) -> "Sizing":
        return self.but(misses=self.misses + 1, too_small=size, pinned=None)


class Shape(Model):
    resources: Amounts
    replicas: int = 1
    selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    needs_containers: bool = False
    # A job that describes its pod needs a cluster, and one that needs Apptainer a machine.
    needs_runtime: Annotated[Runtime | None, Field(exclude_if=operator.not_)] = None
    needs_stack_disk: Annotated[bool, Field(exclude_if=operator.not_)] = False
    one_per_node: Annotated[bool, Field(exclude_if=operator.not_)] = False
    # The only nodes that its owner allows, if any are named, and those that they rule out.
    nodes: _NodeNames = frozenset()
    excluded_nodes: _NodeNames = frozenset()
    # The nodes that its retries have ruled out.
    avoid: tuple[str, ...] = ()
    rather_avoid: tuple[str, ...] = ()
    sizing: Sizing | None = None
    growth: Annotated[GrowthRule | None, Field(alias="elasticity")] = None
    # What a cluster's agent must allow.
    needs_store: bool = False
    namespace: str | None = None
    privileges: Annotated[tuple[str, ...], Field(alias="powers")] = ()
    # Whether the job may be preempted. None leaves that to its queue.
    preemptible: bool | None = None
    # For nodes that end: its time limit, the template to judge it by without one, and what it has outlasted.
    time_limit: Annotated[float | None, Field(exclude_if=operator.not_)] = None
    timed_as: Annotated[str | None, Field(exclude_if=operator.not_)] = None
    least_seconds: Annotated[float, Field(exclude_if=operator.not_)] = 0

    @property
    def memory(self) -> int:
        return self.resources[MEMORY]

    @property
    def total(self) -> Amounts:
        return {resource: amount * self.replicas for resource, amount in self.resources.items()}

    @property
    def counts_disk(self) -> bool:
        """Whether its `disk` is a count, which only a node that declares its `disk` can offer."""
        return DISK in self.resources and not is_size(DISK, self.resources[DISK])

    @property
    def most_per_node(self) -> int:
        return 1 if self.one_per_node else self.replicas

    @property
    def deciding_labels(self) -> list[str]:
        """The labels of a node that have a say in whether it suits the shape."""
        return [*self.selector, GROUP_LABEL, *([REMOTE_LABEL] if self.needs_stack_disk else [])]

    @property
    def constraints(self) -> Hashable:
        """A key that is equal for shapes that suit the same nodes, sizes and avoided nodes aside."""
        return (
            frozenset(self.selector.items()),
            frozenset(self.tolerations),
            self.needs_containers,
            self.needs_runtime,
            self.needs_stack_disk,
            self.needs_store,
            self.nodes,
            self.excluded_nodes,
            self.namespace,
            self.privileges,
            frozenset(self.resources),
            self.counts_disk,
        )

    @property
    def key(self) -> Hashable:
        """The scheduling key: jobs of one queue and key get one answer to any question of fit."""
        return (
            self.constraints,
            frozenset(self.resources.items()),
            self.replicas,
            self.one_per_node,
            frozenset(self.avoid),
            frozenset(self.rather_avoid),
            self.sizing,
            self.growth,
            self.preemptible,
            self.time_limit,
            self.timed_as,
            self.least_seconds,
        )

    @property
    def match_cost(self) -> int:
        """The rough work of matching the shape against one node, where a plain shape takes 1."""
        return 1 + len(self.tolerations) + len(self.selector) // 8

    def with_memory(self, memory: int) -> "Shape":
        return self.but(resources=self.resources | {MEMORY: memory})

    def with_amount(self, resource: str, amount: int) -> "Shape":
        return self.but(resources=self.resources | {resource: amount})

    def describe(self) -> str:
        each = describe_amounts(self.resources)
        apart = ", each on a node of its own" if self.one_per_node else ""
        return f"{self.replicas} replicas of {each}{apart}" if self.replicas > 1 else each
