"""The base of everything that is stored in Temporal or printed as JSON."""

import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import VERSION, AwareDatetime, BaseModel, ConfigDict, PlainSerializer
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from mulligan.engine import short_lived

# Temporal refuses a payload over 2 MiB and warns from 512 KiB.
BATCH_BYTES = 400_000
# An older pydantic may fail to serialize a model that it has not built, or when two threads build one.
_BUILDS_LATE_SAFELY = tuple(map(int, VERSION.split(".")[:2])) >= (2, 14)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=cache(to_camel),
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        allow_inf_nan=False,
        defer_build=short_lived.is_command and _BUILDS_LATE_SAFELY,
    )

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. It is not validated: mypy checks names and types."""
        if not changes.keys() <= self.__dict__.keys():
            raise TypeError(
                f"{type(self).__name__} has no field {min(changes.keys() - self.__dict__.keys())}"
            )
        return self.model_copy(update=changes)


def build_models() -> None:
    """Build every model now. A worker must, since a workflow task that built one could time out."""
    found = [Model]
    for model in found:
        found += model.__subclasses__()
    # In the order of their modules' imports, so that a model can reuse the schemas of its fields.
    position = {name: number for number, name in enumerate(list(sys.modules))}
    for model in sorted(found, key=lambda each: position.get(each.__module__, 0)):
        model.model_config["defer_build"] = False
        model.model_rebuild()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def stored_moment(seconds: float) -> datetime:
    """Convert a time to whole milliseconds, so that it is the same after being stored."""
    return moment(int(seconds * 1000) / 1000)


def _whole_if_possible(number: float) -> float | int:
    return int(number) if number == int(number) else number


Moment = Annotated[AwareDatetime, PlainSerializer(timestamp, when_used="json")]
Number = Annotated[float, PlainSerializer(_whole_if_possible, when_used="json")]

M = TypeVar("M", bound=BaseModel)


def without_defaults(*kept: str) -> PlainSerializer:
    """Serialize a field that is sent often without its default values, except those named in `kept`."""

    def dump(model: BaseModel) -> dict[str, Any]:
        return {name: getattr(model, name) for name in kept} | model.model_dump(
            mode="json", exclude_defaults=True
        )

    return PlainSerializer(dump, when_used="json")


def json_bytes(value: object) -> int:
    """Measure a value as a payload. Temporal's limits are in bytes, and a character may take four."""
    return len(to_json(value))


def batches(items: Iterable[M], most: int) -> Iterator[list[M]]:
    """Split the items into batches that each fit in one payload, with at least one item in each."""
    batch: list[M] = []
    size = 0
    for item in items:
        size += (own := json_bytes(item))
        if batch and (size > BATCH_BYTES or len(batch) == most):
            yield batch
            batch, size = [], own
        batch.append(item)
    if batch:
        yield batch


def first_batch(items: Iterable[M], most: int) -> list[M]:
    return next(batches(items, most), [])
