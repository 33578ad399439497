"""Turns flags into the same specs that files give, with the same checks."""

import re
import socket
from typing import Any, Literal

from mulligan.client._files import read_files
from mulligan.engine.errors import InputError
from mulligan.engine.spec.documents import from_flags
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import parse_memory
from mulligan.worker.observing import Observing, metrics_address

_SMALLEST_SIZE = 1024


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or value == ""}


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise InputError(f"{flag} {value}: the value is missing. Write {flag} {value}=VALUE.")
    return dict(value.split("=", 1) for value in values or ())


def taint(text: str) -> dict[str, str]:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}


def priority(text: str) -> float:
    return from_flags(JobSpec, {"command": "true", "priority": text}).priority


def memory(flag: str, text: str) -> int:
    try:
        size = parse_memory(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if size < _SMALLEST_SIZE:
        raise InputError(f"{flag}: {size} bytes is next to nothing. Give a unit, as in 64Mi.")
    return size


def node_spec(name: str | None, file: str | None, fields: dict[str, Any]) -> NodeSpec:
    """Flags add to the file's Node, and win over it."""
    if not file:
        return from_flags(
            NodeSpec, fields | {"name": name or re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)}
        )
    nodes = read_files([file]).nodes
    if len(nodes) > 1:
        nodes = [each for each in nodes if each.name == name]
    if len(nodes) != 1:
        raise InputError(f"{file}: it needs exactly one Node, or one whose name is given with --name.")
    written = nodes[0].model_dump(mode="json")
    for key, value in (fields | given(name=name)).items():
        written[key] = (
            written[key] | value
            if isinstance(value, dict)
            else written[key] + value
            if isinstance(value, list)
            else value
        )
    return from_flags(NodeSpec, written)


def observing(log_format: Literal["text", "json"], log_level: str, metrics: str | None) -> Observing:
    return Observing(
        log_format=log_format,
        log_level=log_level,
        metrics=None if metrics is None else metrics_address(metrics),
    )
