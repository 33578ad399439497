"""The job fields that some release which may still be running does not know.

A job that uses one goes only to control workers and nodes that do. A worker shows what it knows by polling a
task queue for each level up to its own. A node lists the fields when it joins.
"""

from pydantic.alias_generators import to_snake

from mulligan.engine.spec.config import Change
from mulligan.engine.spec.job import JobSpec

# By the name in a file. The fields of 0.3.0 are level 1, and each release that adds any takes the next level.
LATER_FIELDS: dict[str, int] = dict.fromkeys(
    (
        "matrix",
        "inputs",
        "outputs",
        "store",
        "afterAny",
        "indices",
        "numericId",
        "preemptible",
        "labels",
        "annotations",
    ),
    2,
)
# A policy's field, which only the node that runs the job must know.
ELASTIC_FIELD = "elasticMemory"
FIELDS_OF_A_NODE = (*LATER_FIELDS, ELASTIC_FIELD)
_LATER_CONFIG_FIELDS = (
    ELASTIC_FIELD,
    "store",
    "sharedFilesystem",
    "omitErrorLines",
    "extends",
    "webhook",
    "notifyOn",
    "preemptible",
    "keepRunningOffline",
    "preemptAfter",
    "preemptiblePriorityClasses",
    "protectOthersJobs",
)


def known_levels() -> range:
    return range(1, max(LATER_FIELDS.values(), default=1) + 1)


def later_fields_in(spec: JobSpec) -> tuple[str, ...]:
    return tuple(field for field in LATER_FIELDS if getattr(spec, to_snake(field)))


def later_field_in(change: Change) -> str | None:
    """One that would keep an agent of 0.3.0 from reading the configuration."""
    stored = {field for document in change.documents for field in document.model_dump(exclude_none=True)}
    return next((field for field in _LATER_CONFIG_FIELDS if field in stored), None)


def level_of(spec: JobSpec) -> int:
    return max((LATER_FIELDS[field] for field in later_fields_in(spec)), default=1)
