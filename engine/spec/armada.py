"""Rewrites Armada's forms into ours, in place of a second set of models.

Values are moved, never copied into new strings, so an error in one still finds its line.
"""

from collections.abc import Callable, Iterator
from typing import Any

from mulligan.engine.spec.base import error_at, suggest
from mulligan.engine.spec.source import Path, Table, is_absent

API_VERSION = "armadaproject.io/v1beta1"

NoEffect = Callable[[Path], None]

_QUEUE = (
    "userOwners groupOwners permissions resourceLimits resourceLimitsByPriorityClassName cordoned labels "
    "labelsDeprecated"
)
_JOB = "namespace labels ingress services scheduler externalJobUri"
_POD = (
    "affinity automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers "
    "hostAliases hostIPC hostNetwork hostPID hostUsers hostname imagePullSecrets initContainers nodeName os "
    "overhead preemptionPolicy priority priorityClassName readinessGates resourceClaims resources "
    "runtimeClassName schedulerName schedulingGates securityContext serviceAccount serviceAccountName "
    "setHostnameAsFQDN shareProcessNamespace subdomain topologySpreadConstraints volumes"
)
_CONTAINER = (
    "envFrom imagePullPolicy lifecycle livenessProbe ports readinessProbe resizePolicy restartPolicy "
    "securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty "
    "volumeDevices volumeMounts"
)
# Armada's own fields, by the model of ours that they may stand in.
FIELDS = {
    "QueueSpec": _QUEUE,
    "JobSpec": f"{_JOB} annotations podSpec podSpecs requiredNodeLabels",
    "Toleration": "tolerationSeconds",
    "Category": "action",
    "CategoryRule": "containerName onPodError onPodEvents",
}
_POD_TO_JOB = {
    "activeDeadlineSeconds": "timeLimit",
    "terminationGracePeriodSeconds": "gracePeriod",
    "nodeSelector": "nodeSelector",
    "tolerations": "tolerations",
}
_FAIL_FAST = "armadaproject.io/failFast"
GANG_ID = "armadaproject.io/gangId"
GANG_SIZE = "armadaproject.io/gangCardinality"


def _drop(table: dict[str, Any], names: str, path: Path, no_effect: NoEffect) -> None:
    for name in names.split():
        if name in table:
            no_effect((*path, name))
            del table[name]


def _tables(parent: dict[str, Any], key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The mappings in a list. Anything else is left for validation to name."""
    if isinstance(items := parent.get(key), list):
        yield from ((position, item) for position, item in enumerate(items) if isinstance(item, dict))


def _take(table: dict[str, Any], key: str, kind: type, path: Path) -> Any:
    value = table.pop(key, None)
    if is_absent(value):
        return kind()
    if not isinstance(value, kind):
        raise error_at(*path, key, message=f"write a {'list' if kind is list else 'mapping'} here.")
    return value


def _refuse_leftovers(table: dict[str, Any], known: str, path: Path) -> None:
    for key in table:
        raise error_at(*path, key, message=f"unknown field {key!r}. {suggest(key, known.split())}")


def unwrap_categories(document: Table) -> Table:
    """Armada keeps its categories inside the executor's configuration, under no kind."""
    application = document.get("application", document)
    inner = application.get("errorCategories") if isinstance(application, dict) else None
    return inner if isinstance(inner, Table) else document


def rewrite_queue(queue: dict[str, Any], no_effect: NoEffect) -> None:
    _drop(queue, _QUEUE, (), no_effect)


def rewrite_policy(policy: dict[str, Any]) -> None:
    for _, rule in _tables(policy, "rules"):
        # For Armada a rule's limit of 0 is no limit.
        if rule.get("retryLimit") == "0":
            del rule["retryLimit"]


def rewrite_categories(document: dict[str, Any], no_effect: NoEffect) -> None:
    _drop_empty(document, "defaultCategory", "defaultSubcategory")
    for number, category in _tables(document, "categories"):
        _drop(category, "action", ("categories", number), no_effect)
        about_pods = []
        for position, rule in _tables(category, "rules"):
            _drop_empty(rule, "subcategory")
            if "onPodError" in rule or "onPodEvents" in rule:
                about_pods.append(position)
            _drop(
                rule,
                FIELDS["CategoryRule"],
                ("categories", number, "rules", position),
                no_effect,
            )
        for position in reversed(about_pods):
            del category["rules"][position]


def _drop_empty(table: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if table.get(key) == "":
            del table[key]


def rewrite_job(job: dict[str, Any], no_effect: NoEffect) -> dict[str, Any]:
    """Returns the job's gang annotations, which only the whole job set can resolve."""
    _drop(job, _JOB, (), no_effect)
    _drop_empty(job, "clientId")
    annotations = _take(job, "annotations", dict, ())
    if _FAIL_FAST in annotations:
        job.setdefault("failFast", annotations.pop(_FAIL_FAST))
    gang = {key: annotations.pop(key) for key in (GANG_ID, GANG_SIZE) if key in annotations}
    for key in annotations:
        no_effect(("annotations", key))
    if pods := _take(job, "podSpecs", list, ()):
        if len(pods) > 1 or "podSpec" in job:
            raise error_at("podSpecs", message="a job has one pod. Make a job of each, or use replicas.")
        _rewrite_pod(job, pods[0], ("podSpecs", 0), no_effect)
    elif pod := _take(job, "podSpec", dict, ()):
        _rewrite_pod(job, pod, ("podSpec",), no_effect)
    if labels := _take(job, "requiredNodeLabels", dict, ()):
        job["nodeSelector"] = labels | _take(job, "nodeSelector", dict, ())
    for position, toleration in _tables(job, "tolerations"):
        _drop(toleration, "tolerationSeconds", ("tolerations", position), no_effect)
        _drop_empty(toleration, "effect", "operator")
    return gang


def _rewrite_pod(job: dict[str, Any], pod: object, path: Path, no_effect: NoEffect) -> None:
    containers = pod.get("containers") if isinstance(pod, dict) else None
    if not (
        isinstance(pod, dict)
        and isinstance(containers, list)
        and containers
        and isinstance(containers[0], dict)
    ):
        raise error_at(*path, message="a pod needs a list of containers. Add one.")
    del pod["containers"]
    if len(containers) > 1:
        no_effect((*path, "containers", 1))
    if pod.get("restartPolicy") == "Never":
        del pod["restartPolicy"]
    _drop(pod, f"{_POD} restartPolicy", path, no_effect)
    fields = {ours: pod.pop(theirs) for theirs, ours in _POD_TO_JOB.items() if theirs in pod}
    _refuse_leftovers(pod, f"containers restartPolicy {' '.join(_POD_TO_JOB)} {_POD}", path)
    fields |= _container_fields(containers[0], (*path, "containers", 0), no_effect)
    for key, value in fields.items():
        if key in job and key != "name":
            raise error_at(key, message=f"the pod gives {key} too. Keep one.")
        job.setdefault(key, value)


def _container_fields(container: dict[str, Any], path: Path, no_effect: NoEffect) -> dict[str, Any]:
    _drop(container, _CONTAINER, path, no_effect)
    fields = {key: container.pop(key) for key in ("name", "image", "workingDir") if key in container}
    command = _take(container, "command", list, path) + _take(container, "args", list, path)
    env = {}
    for position, variable in enumerate(_take(container, "env", list, path)):
        where = (*path, "env", position)
        if not (isinstance(variable, dict) and isinstance(variable.get("name"), str)):
            raise error_at(*where, message="write a variable as {name: NAME, value: VALUE}.")
        if "valueFrom" in variable:
            no_effect((*where, "valueFrom"))
        else:
            name = variable.pop("name")
            env[name] = variable.pop("value", "")
            _refuse_leftovers(variable, "name value valueFrom", where)
    resources = _container_resources(
        _take(container, "resources", dict, path), (*path, "resources"), no_effect
    )
    _refuse_leftovers(container, f"name image workingDir command args env resources {_CONTAINER}", path)
    return fields | {
        key: value for key, value in (("command", command), ("env", env), ("resources", resources)) if value
    }


def _container_resources(resources: dict[str, Any], path: Path, no_effect: NoEffect) -> dict[str, Any]:
    """A job has one figure per resource, both booked and enforced, so a limit wins over a request."""
    merged: dict[str, Any] = {}
    for side in ("limits", "requests"):
        amounts = _take(resources, side, dict, path)
        _drop(amounts, "ephemeral-storage", (*path, side), no_effect)
        merged |= {key: value for key, value in amounts.items() if key not in merged}
    _drop(resources, "claims", path, no_effect)
    _refuse_leftovers(resources, "requests limits", path)
    return merged
