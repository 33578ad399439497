"""A mapping of resources to quantities, as jobs, nodes and queues write it."""

import re
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from mulligan.engine.spec.base import error_at
from mulligan.engine.spec.quantities import (
    CPU,
    DISK,
    GPU,
    MEMORY,
    QUANTITY_SCHEMA,
    Amounts,
    format_amount,
    parse_amount,
)
from mulligan.engine.spec.source import is_absent

MOST_RESOURCES = 32

NVIDIA_GPU = "nvidia.com/gpu"
SYNONYMS = {NVIDIA_GPU: GPU}
# Any name is a resource, so these slips would otherwise ask for something that no node has.
_SLIPS = {"cpus": CPU, "cores": CPU, "mem": MEMORY, "ram": MEMORY, "gpus": GPU} | {
    name: name for name in (CPU, MEMORY, GPU)
}


def _parse(written: object) -> Amounts:
    if not isinstance(written, dict) or len(written) > MOST_RESOURCES:
        raise ValueError(
            f"write a mapping of up to {MOST_RESOURCES} resources, such as {{cpu: 1, memory: 1Gi}}."
        )
    amounts: Amounts = {}
    for key, value in written.items():
        resource = SYNONYMS.get(key, str(key))
        if (meant := _SLIPS.get(resource.lower(), resource)) != resource:
            raise error_at(key, message=f"unknown resource {key!r}. Did you mean {meant!r}?")
        if not re.fullmatch(r"[\w./-]{1,100}", resource):
            raise error_at(key, message="a resource's name takes letters, digits, '.', '/', '-' and '_'.")
        if resource in amounts:
            raise error_at(key, message=f"{resource} is given twice. Keep one.")
        if not is_absent(value):
            try:
                amounts[resource] = parse_amount(resource, value)
            except ValueError as error:
                raise error_at(key, message=str(error)) from None
    return dict(sorted(amounts.items()))


def format_resources(amounts: Amounts) -> dict[str, str]:
    return {resource: format_amount(resource, amount) for resource, amount in amounts.items()}


_SCHEMA = {
    "type": "object",
    "properties": dict.fromkeys((CPU, MEMORY, GPU, DISK), QUANTITY_SCHEMA),
    "additionalProperties": QUANTITY_SCHEMA,
}
Resources = Annotated[
    Amounts,
    PlainValidator(_parse),
    PlainSerializer(format_resources, when_used="json"),
    WithJsonSchema(_SCHEMA),
]


def names_resource(written: object, resource: str) -> bool:
    return isinstance(written, dict) and not is_absent(written.get(resource))
