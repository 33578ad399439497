"""Turns flags into the same specs that files give, with the same checks."""

import re
import socket
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from mulligan.engine.documents.bundle import from_flags
from mulligan.engine.errors import InputError
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.pod_privileges import Privilege
from mulligan.engine.spec.quantities import parse_memory

_SMALLEST_SIZE = 1024

T = TypeVar("T")


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or value == ""}


def refuse(because: str, **flags: object) -> None:
    for name in given(**flags):
        raise InputError(f"--{name.replace('_', '-')} {because}.")


def privileges(words: list[str] | None) -> frozenset[Privilege]:
    for word in set(words or ()) - set(Privilege):
        raise InputError(f"--allow: unknown privilege {word!r}. {suggest(word, map(str, Privilege))}")
    return frozenset(map(Privilege, words or ()))


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise InputError(f"{flag} {value}: the value is missing. Write {flag} {value}=VALUE.")
    return dict(value.split("=", 1) for value in values or ())


def since(text: str) -> float:
    """Parse `--since`: a time ago, or a moment. A moment without a zone is local."""
    try:
        is_moment = re.match(r"[0-9]{4}-", text)
        return max(
            datetime.fromisoformat(text).timestamp() if is_moment else time.time() - parse_duration(text), 0
        )
    except (ValueError, OverflowError):
        raise InputError(
            f"--since: found {text[:60]!r}. Write a time such as 7d, or a date such as 2026-01-31."
        ) from None


def taint(text: str) -> dict[str, str]:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}


def toleration(text: str) -> dict[str, str]:
    """Parse `--toleration`. Without a value it tolerates any, and likewise without an effect."""
    pair, _, effect = text.partition(":")
    key, has_value, value = pair.partition("=")
    if not key:
        raise InputError(f"--toleration {text}: the key is missing. Write KEY[=VALUE][:EFFECT].")
    fields = {"key": key, "operator": "Equal" if has_value else "Exists", "value": value}
    return fields | ({"effect": effect} if effect else {})


def matrix(axes: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for axis in axes or ():
        name, _, listed = axis.partition("=")
        if "" in (values := listed.split(",")):
            raise InputError(f"--matrix {axis}: a value is missing. Write --matrix {name}=A,B,C.")
        if name in found:
            raise InputError(f"--matrix: {name} is given twice. List its values once, as {name}=A,B,C.")
        found[name] = values
    return found


def priority(text: str) -> float:
    return from_flags(JobSpec, {"command": "true", "priority": text}).priority


def parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def memory(flag: str, text: str) -> int:
    size = parsed(flag, parse_memory, text)
    if size < _SMALLEST_SIZE:
        raise InputError(f"{flag}: {size} bytes is next to nothing. Give a unit, as in 64Mi.")
    return size


def walltime(text: str | None) -> float | None:
    if text is not None and not parsed("--walltime", parse_duration, text):
        raise InputError("--walltime: give a time such as 4h.")
    return None if text is None else parse_duration(text)


def node_spec(name: str | None, file: str | None, fields: dict[str, Any]) -> NodeSpec:
    """Build a node's spec. Flags add to the file's Node, and win over it."""
    if not file:
        return from_flags(
            NodeSpec, fields | {"name": name or re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)}
        )
    from mulligan.client.internal.files.yaml_files import read_files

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
