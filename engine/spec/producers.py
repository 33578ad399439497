"""The entries of `inputs` that name another job's outputs."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator
from pydantic.json_schema import SkipJsonSchema

from mulligan.engine.spec.base import AS_WRITTEN, Name, Spec, SpecError, error_at, problems_of
from mulligan.engine.spec.files import Digest, InputFolder
from mulligan.engine.spec.source import Problem

_WRITTEN = {"from", "into", "all", "digest"}


class Producer(Spec):
    """Where some of a job's inputs come from: another job, or the outputs in a record."""

    name: Annotated[Name | None, Field(alias="from")] = None
    into: InputFolder = "."
    # Take all of an array's outputs, though the two arrays have the same indices.
    all: bool = False
    digest: SkipJsonSchema[Digest | None] = None
    # The submitter sets the rest. In a schedule, the id ends in `ANY_RUN`.
    id: SkipJsonSchema[str | None] = None
    indices: SkipJsonSchema[str | None] = None
    by_index: SkipJsonSchema[bool] = False
    # The job runs however the producer ends, and takes whatever that left.
    may_fail: SkipJsonSchema[bool] = False
    # It had succeeded before the job was submitted, so there is nothing to wait for.
    has_succeeded: SkipJsonSchema[bool] = False
    # The positions of the job's other producers that this one ran after, and whose files it so replaces.
    ran_after: SkipJsonSchema[tuple[int, ...]] = ()

    @property
    def label(self) -> str:
        return self.name or f"the record with {str(self.digest)[:8]}"

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.name) == bool(self.digest):
            raise ValueError("write a path, or {from: NAME} for another job's outputs.")
        return self


def with_producers_apart(job: dict[str, Any]) -> dict[str, Any]:
    """Move the mappings among a job's `inputs` to `producers`, and leave the paths."""
    written = [job["inputs"]] if isinstance(job.get("inputs"), dict) else job.get("inputs")
    if not (isinstance(written, list | tuple) and any(isinstance(each, dict) for each in written)):
        return job
    producers = [_read(each, at) for at, each in enumerate(written) if isinstance(each, dict)]
    return job | {"inputs": [each for each in written if not isinstance(each, dict)], "producers": producers}


def _read(fields: dict[str, Any], position: int) -> Producer:
    for key in sorted(fields.keys() - _WRITTEN):
        raise error_at("inputs", position, key, message=f"unknown field {key!r}. Use from, into or all.")
    try:
        return Producer.model_validate(fields, context=AS_WRITTEN)
    except ValidationError as failure:
        problems = (Problem(("inputs", position, *each.path), each.message) for each in problems_of(failure))
        raise SpecError(*problems) from None
