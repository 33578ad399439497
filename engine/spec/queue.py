"""Queues. Dots in their names make a tree."""

import re
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, PlainValidator

from mulligan.engine.model import Number
from mulligan.engine.spec.base import Name, QueueName, Spec
from mulligan.engine.spec.durations import PositiveDuration
from mulligan.engine.spec.resources import Resources

DEFAULT_QUEUE = "default"
MOST_WEBHOOKS = 32
# No URL or host is one.
WEBHOOK_NAME = "[A-Za-z0-9_][A-Za-z0-9_-]{0,39}"

NotifyOn = Literal["failure", "end", "never"]


def _webhook_name(value: object) -> str:
    """Check a webhook's name. What was written may be the URL, so no error repeats it."""
    if not (isinstance(value, str) and re.fullmatch(WEBHOOK_NAME, value)):
        raise ValueError(
            "this takes only a name, of up to 40 letters, digits, '-' and '_'. A URL is a secret: "
            "give it to the control worker, with --webhook NAME=file:PATH."
        )
    return str(value)


def _notify_on(value: object) -> str:
    if (word := str(value).lower()) not in get_args(NotifyOn):
        raise ValueError("write failure, end or never.")
    return word


WebhookName = Annotated[
    str,
    PlainValidator(_webhook_name, json_schema_input_type=Annotated[str, Field(pattern=f"^{WEBHOOK_NAME}$")]),
]


class QueueProperties(Spec):
    backoff_after: Annotated[int, Field(ge=0)] | None = Field(None, alias="application.unschedasks.backoff")
    backoff_delay: PositiveDuration | None = Field(None, alias="application.unschedasks.backoff.delay")


class QueueSpec(Spec):
    name: QueueName
    retry_policies: Annotated[tuple[Name, ...], Field(max_length=32)] = ()
    priority_factor: Annotated[Number, Field(ge=1e-6, le=1e9)] = 1
    max_resources: Resources = Field(default_factory=dict)
    properties: QueueProperties | None = None
    webhook: WebhookName | None = None
    notify_on: Annotated[NotifyOn, BeforeValidator(_notify_on)] | None = None
    preemptible: bool = False
    keep_running_offline: bool | None = None


def lineage(queue: str) -> list[str]:
    """List the queue, then its parent, and so on upwards."""
    levels = queue.split(".")
    return [".".join(levels[:depth]) for depth in range(len(levels), 0, -1)]
