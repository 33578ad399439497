"""Rewrites Armada's forms into ours, in place of a second set of models.

Values are moved, never copied into new strings, so an error in one still finds its line.
"""

from collections.abc import Iterator
from typing import Any

from mulligan.engine.documents.field_edits import NoEffect, drop, take
from mulligan.engine.documents.pod_spec import adopt_pod
from mulligan.engine.spec.base import error_at
from mulligan.engine.spec.source import Table

API_VERSION = "armadaproject.io/v1beta1"


_QUEUE = (
    "userOwners groupOwners permissions resourceLimits resourceLimitsByPriorityClassName cordoned labels "
    "labelsDeprecated"
)
_JOB = "labels ingress services scheduler externalJobUri"
# Armada's own fields, by the model of ours that they may stand in.
FIELDS = {
    "QueueSpec": _QUEUE,
    "JobSpec": f"{_JOB} annotations podSpec podSpecs requiredNodeLabels",
    "Toleration": "tolerationSeconds",
    "Category": "action",
}
_STORED_ONLY = {"pod": "podSpec", "callerDir": "workingDir"}
_FAIL_FAST = "armadaproject.io/failFast"
GANG_ID = "armadaproject.io/gangId"
GANG_SIZE = "armadaproject.io/gangCardinality"


def _tables(parent: dict[str, Any], key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The mappings in a list. Anything else is left for validation to name."""
    if isinstance(items := parent.get(key), list):
        yield from ((position, item) for position, item in enumerate(items) if isinstance(item, dict))


def unwrap_categories(document: Table) -> Table:
    """Armada keeps its categories inside the executor's configuration, under no kind."""
    application = document.get("application", document)
    inner = application.get("errorCategories") if isinstance(application, dict) else None
    return inner if isinstance(inner, Table) else document


def rewrite_queue(queue: dict[str, Any], no_effect: NoEffect) -> None:
    drop(queue, _QUEUE, (), no_effect)


def rewrite_policy(policy: dict[str, Any]) -> None:
    for _, rule in _tables(policy, "rules"):
        # For Armada a rule's limit of 0 is no limit.
        if rule.get("retryLimit") == "0":
            del rule["retryLimit"]


def rewrite_categories(document: dict[str, Any], no_effect: NoEffect) -> None:
    _drop_empty(document, "defaultCategory", "defaultSubcategory")
    for number, category in _tables(document, "categories"):
        drop(category, "action", ("categories", number), no_effect)
        for _, rule in _tables(category, "rules"):
            _drop_empty(rule, "subcategory", "containerName")
            if isinstance(events := rule.get("onPodEvents"), dict):
                _drop_empty(events, "regexp", "reason", "type")


def _drop_empty(table: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if table.get(key) == "":
            del table[key]


def rewrite_job(job: dict[str, Any], no_effect: NoEffect) -> dict[str, Any]:
    """Returns the job's gang annotations, which only the whole job set can resolve."""
    drop(job, _JOB, (), no_effect)
    _drop_empty(job, "clientId", "namespace")
    for name in job.keys() & _STORED_ONLY:
        raise error_at(name, message=f"unknown field {name!r}. Did you mean {_STORED_ONLY[name]!r}?")
    annotations = take(job, "annotations", dict, ())
    if _FAIL_FAST in annotations:
        job.setdefault("failFast", annotations.pop(_FAIL_FAST))
    gang = {key: annotations.pop(key) for key in (GANG_ID, GANG_SIZE) if key in annotations}
    for key in annotations:
        no_effect(("annotations", key))
    if pods := take(job, "podSpecs", list, ()):
        if len(pods) > 1 or "podSpec" in job:
            raise error_at("podSpecs", message="a job has one pod. Make a job of each, or use replicas.")
        adopt_pod(job, pods[0], ("podSpecs", 0), no_effect)
    elif pod := take(job, "podSpec", dict, ()):
        adopt_pod(job, pod, ("podSpec",), no_effect)
    if "namespace" in job and "image" not in job:
        no_effect(("namespace",))
    if labels := take(job, "requiredNodeLabels", dict, ()):
        job["nodeSelector"] = labels | take(job, "nodeSelector", dict, ())
    for position, toleration in _tables(job, "tolerations"):
        drop(toleration, "tolerationSeconds", ("tolerations", position), no_effect)
        _drop_empty(toleration, "effect", "operator")
    return gang
