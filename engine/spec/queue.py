"""Queues. Dots in their names make a tree."""

from typing import Annotated

from pydantic import Field

from mulligan.engine.model import Number
from mulligan.engine.spec.base import Name, QueueName, Spec
from mulligan.engine.spec.durations import PositiveDuration
from mulligan.engine.spec.resources import Resources

DEFAULT_QUEUE = "default"


class QueueProperties(Spec):
    backoff_after: Annotated[int, Field(ge=0)] | None = Field(None, alias="application.unschedasks.backoff")
    backoff_delay: PositiveDuration | None = Field(None, alias="application.unschedasks.backoff.delay")


class QueueSpec(Spec):
    name: QueueName
    retry_policies: Annotated[tuple[Name, ...], Field(max_length=32)] = ()
    priority_factor: Annotated[Number, Field(ge=1e-6, le=1e9)] = 1
    max_resources: Resources = Field(default_factory=dict)
    properties: QueueProperties | None = None


def lineage(queue: str) -> list[str]:
    """The queue, then its parent, and so on upwards."""
    levels = queue.split(".")
    return [".".join(levels[:depth]) for depth in range(len(levels), 0, -1)]
