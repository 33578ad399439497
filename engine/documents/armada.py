"""Rewrites Armada's forms into ours, in place of a second set of models.

Values are moved, never copied into new strings, so an error in one still finds its line.
"""

from collections.abc import Iterator
from typing import Any

from mulligan.engine.documents.field_edits import Remarks, drop, take
from mulligan.engine.documents.pod_spec import POD_FIELDS, adopt_pod
from mulligan.engine.spec.base import written_names
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.pod import is_label_value, is_metadata_key
from mulligan.engine.spec.source import Table

API_VERSION = "armadaproject.io/v1beta1"


_QUEUE = (
    "userOwners groupOwners permissions resourceLimits resourceLimitsByPriorityClassName cordoned labels "
    "labelsDeprecated"
)
_JOB = "ingress services scheduler externalJobUri queueTtlSeconds"
# Armada skips a field that is out of its place, so files that work there have these.
_OF_A_JOB = "namespace priority priorityClassName labels annotations"
_OF_A_POD = " ".join(name for name in POD_FIELDS.split() if name not in written_names(JobSpec))
_MISPLACED = "this has no effect here, as in Armada. It belongs {}."
# Armada's own fields, by the model of ours that they may stand in.
FIELDS = {
    "QueueSpec": _QUEUE,
    "JobSpec": f"{_JOB} podSpec podSpecs requiredNodeLabels {_OF_A_POD}",
    "JobSet": _OF_A_JOB,
    "Toleration": "tolerationSeconds",
    "Category": "action",
}
# For Armada an empty string leaves these unset.
MAY_BE_EMPTY = {"Toleration": ("operator", "effect"), "PodEvents": ("regexp", "reason", "type")}
_STORED_ONLY = {
    "pod": "podSpec",
    "callerDir": "workingDir",
    "namedDir": "workingDir",
    "indices": "array",
    "store": "outputs",
    "inputsDigest": "inputs",
    "statesCpu": "resources",
    "statesMemory": "resources",
    "statesName": "name",
    "stdinDigest": "inputs",
    "sealed": "env",
    "needsStackDisk": "workingDir",
    "keepsStdout": "outputs",
    "inheritsLimits": "ulimits",
    "inherited": "env",
    "producers": "inputs",
    "sentFrom": "inputs",
    "hasNewInputs": "inputs",
    "feeds": "outputs",
    "fingerprint": "cache",
    "cacheFollows": "cache",
    "setTerms": "schedule",
}
_NOT_FOR_PODS = "Kubernetes would not take this, so it is left off the pod."
_ARMADAS_OWN = "armadaproject.io/"
_FAIL_FAST = "armadaproject.io/failFast"
GANG_ID = "armadaproject.io/gangId"
GANG_SIZE = "armadaproject.io/gangCardinality"


def _tables(parent: dict[str, Any], key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the mappings in a list. Anything else is left for validation to name."""
    if isinstance(items := parent.get(key), list):
        yield from ((position, item) for position, item in enumerate(items) if isinstance(item, dict))


def unwrap_categories(document: Table) -> Table:
    """Return the categories, which Armada keeps inside the executor's configuration, under no kind."""
    application = document.get("application", document)
    inner = application.get("errorCategories") if isinstance(application, dict) else None
    return inner if isinstance(inner, Table) else document


def rewrite_queue(queue: dict[str, Any], remarks: Remarks) -> None:
    drop(queue, _QUEUE, (), remarks)


def rewrite_policy(policy: dict[str, Any]) -> None:
    for _, rule in _tables(policy, "rules"):
        # For Armada a rule's limit of 0 is no limit.
        if rule.get("retryLimit") == "0":
            del rule["retryLimit"]


def rewrite_categories(document: dict[str, Any], remarks: Remarks) -> None:
    _drop_empty(document, "defaultCategory", "defaultSubcategory")
    for number, category in _tables(document, "categories"):
        drop(category, "action", ("categories", number), remarks)
        for _, rule in _tables(category, "rules"):
            _drop_empty(rule, "subcategory", "containerName")
            if isinstance(events := rule.get("onPodEvents"), dict):
                _drop_empty(events, *MAY_BE_EMPTY["PodEvents"])


def _drop_empty(table: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if table.get(key) == "":
            del table[key]


def rewrite_job_set(job_set: dict[str, Any], remarks: Remarks) -> None:
    drop(job_set, _OF_A_JOB, (), remarks, _MISPLACED.format("in each job"))


def has_pod(job: dict[str, Any]) -> bool:
    return "podSpec" in job or "podSpecs" in job


def drop_set_field(job: dict[str, Any], name: str, remarks: Remarks) -> None:
    drop(job, name, (), remarks, _MISPLACED.format("to the job set, which has its own"))


def _keep_pod_metadata(job: dict[str, Any], annotations: dict[str, Any], remarks: Remarks) -> None:
    """Keep the labels and annotations that a pod could carry, and drop the rest with a warning."""
    if "image" not in job or not isinstance(job.get("labels"), dict):
        drop(job, "labels", (), remarks)
    labels = job.get("labels", {})
    for key, value in list(labels.items()):
        if not (
            is_metadata_key(key) and isinstance(value, str) and is_label_value(value.replace("{JobId}", "x"))
        ):
            remarks.warn(("labels", key), _NOT_FOR_PODS)
            del labels[key]
    for key, value in annotations.items():
        if "image" not in job or key.startswith(_ARMADAS_OWN):
            remarks.warn(("annotations", key))
        elif is_metadata_key(key) and isinstance(value, str):
            job.setdefault("annotations", {})[key] = value
        else:
            remarks.warn(("annotations", key), _NOT_FOR_PODS)


def rewrite_job(job: dict[str, Any], remarks: Remarks) -> dict[str, Any]:
    """Rewrite a job in place. Return its gang annotations, which only the whole job set can resolve."""
    drop(job, _JOB, (), remarks)
    had_pod = has_pod(job)
    _drop_empty(job, "clientId", "namespace")
    drop(
        job,
        _OF_A_POD if had_pod else "priorityClassName",
        (),
        remarks,
        _MISPLACED.format("in `podSpec`"),
    )
    for name in sorted(job.keys() & _STORED_ONLY):
        remarks.refuse((name,), f"unknown field {name!r}. Did you mean {_STORED_ONLY[name]!r}?")
        del job[name]
    annotations = take(job, "annotations", dict, (), remarks)
    if _FAIL_FAST in annotations:
        job.setdefault("failFast", annotations.pop(_FAIL_FAST))
    gang = {key: annotations.pop(key) for key in (GANG_ID, GANG_SIZE) if key in annotations}
    if pods := take(job, "podSpecs", list, (), remarks):
        if len(pods) > 1 or "podSpec" in job:
            remarks.refuse(("podSpecs",), "a job has one pod. Make a job of each, or use replicas.")
            job.pop("podSpec", None)
        adopt_pod(job, pods[0], ("podSpecs", 0), remarks)
    elif pod := take(job, "podSpec", dict, (), remarks):
        adopt_pod(job, pod, ("podSpec",), remarks)
    if "namespace" in job and "image" not in job:
        remarks.warn(("namespace",))
    _keep_pod_metadata(job, annotations, remarks)
    if labels := take(job, "requiredNodeLabels", dict, (), remarks):
        remarks.warn(
            ("requiredNodeLabels",), "Armada has deprecated this. It still works, as `nodeSelector` does."
        )
        job["nodeSelector"] = labels | take(job, "nodeSelector", dict, (), remarks)
    for position, toleration in _tables(job, "tolerations"):
        drop(toleration, "tolerationSeconds", ("tolerations", position), remarks)
        _drop_empty(toleration, *MAY_BE_EMPTY["Toleration"])
    if had_pod and remarks.errors and not job.keys() & {"command", "image"}:
        # The job's command may be in the part that could not be read.
        job["command"] = "true"
    return gang
