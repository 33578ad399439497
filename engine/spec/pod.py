"""A job's pod, in Kubernetes' own form. As in any file, its scalars are text until their field is known."""

import re
from typing import Any

from mulligan.engine.spec.base import error_at
from mulligan.engine.spec.quantities import DISK, GPU, Amounts, parse_amount
from mulligan.engine.spec.resources import NVIDIA_GPU, SYNONYMS
from mulligan.engine.spec.source import Path

Json = dict[str, Any]

SCRATCH = "ephemeral-storage"
# The pool's name for each resource that a cluster calls otherwise.
POOL_NAMES = SYNONYMS | {SCRATCH: DISK}
_LABEL_WORD = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
# An attempt's `memoryEnforcement`.
POD_ENFORCEMENT = "kubernetes"


def tables(parent: Json, key: str) -> list[Json]:
    """Return the mappings in a list. Anything else is left for the API server to name."""
    items = parent.get(key)
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def table(parent: Json, *keys: str) -> Json:
    for key in keys:
        parent = inner if isinstance(inner := parent.get(key), dict) else {}
    return parent


def containers_of(pod: Json) -> list[Json]:
    """List a pod's containers in the order in which they start."""
    return tables(pod, "initContainers") + tables(pod, "containers")


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def at_once(pod: Json, figures: list[Amounts]) -> Amounts:
    """Return the most that a pod ever holds, as the cluster counts it. `figures` are by container."""
    most: Amounts = {}
    staying: Amounts = {}
    inits = len(tables(pod, "initContainers"))
    for position, (container, own) in enumerate(zip(containers_of(pod), figures, strict=True)):
        now = staying | {resource: staying.get(resource, 0) + amount for resource, amount in own.items()}
        most |= {resource: max(most.get(resource, 0), amount) for resource, amount in now.items()}
        if position >= inits or is_sidecar(container):
            staying = now
    return most


def amounts_in(container: Json, side: str, path: Path = ()) -> Amounts:
    amounts: Amounts = {}
    for name, written in table(container, "resources", side).items():
        resource = POOL_NAMES.get(name, name)
        try:
            amounts[resource] = parse_amount(resource, written)
        except ValueError as error:
            raise error_at(*path, "resources", side, name, message=str(error)) from None
    return amounts


def booked_for(pod: Json, path: Path = ()) -> Amounts:
    """Return what a pod books. One figure per resource is booked and enforced, so a limit beats a request."""
    figures = [
        amounts_in(container, "requests", (*path, key, position))
        | amounts_in(container, "limits", (*path, key, position))
        for key in ("initContainers", "containers")
        for position, container in enumerate(tables(pod, key))
    ]
    return at_once(pod, figures)


def taint_keys_for(resources: Amounts) -> list[str]:
    """List the taints, named after devices, by which a cluster may keep nodes for pods that ask for those."""
    keys = (NVIDIA_GPU if name == GPU else name for name in resources)
    return [key for key in keys if "/" in key]


def is_label_value(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(f"({_LABEL_WORD})?", text))


def is_metadata_key(key: str) -> bool:
    """Whether Kubernetes allows this as the key of a label or an annotation."""
    return bool(re.fullmatch(rf"([a-z0-9]([a-z0-9.-]{{0,130}}[a-z0-9])?/)?{_LABEL_WORD}", key))
