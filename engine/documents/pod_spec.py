"""Reads a job's `podSpec`. The job takes its own fields from the first container, and keeps the pod whole.

Values are moved, never copied into new strings, so an error in one still finds its line.
"""

from typing import Any

from mulligan.engine.documents.field_edits import Remarks, drop, refuse_leftovers, take
from mulligan.engine.spec.base import SpecError
from mulligan.engine.spec.job import DEFAULT_RESOURCES
from mulligan.engine.spec.pod import SCRATCH, Json, booked_for, containers_of, table
from mulligan.engine.spec.quantities import DISK, MEMORY
from mulligan.engine.spec.resources import format_resources
from mulligan.engine.spec.source import Path, Problem, is_absent

_KEPT = (
    "affinity automountServiceAccountToken containers dnsConfig "
    "dnsPolicy enableServiceLinks hostAliases hostIPC "
    "hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets initContainers os "
    "priorityClassName readinessGates resourceClaims runtimeClassName schedulerName securityContext "
    "serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
    "topologySpreadConstraints volumes"
)
# The pool or the cluster decides these.
_OVERRULED = (
    "ephemeralContainers nodeName overhead preemptionPolicy priority resources restartPolicy schedulingGates"
)
_KEPT_IN_CONTAINER = (
    "envFrom imagePullPolicy lifecycle livenessProbe ports readinessProbe resizePolicy securityContext "
    "startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices volumeMounts"
)
_POD_TO_JOB = {
    "activeDeadlineSeconds": "timeLimit",
    "terminationGracePeriodSeconds": "gracePeriod",
    "nodeSelector": "nodeSelector",
    "tolerations": "tolerations",
}
POD_FIELDS = f"{_KEPT} {_OVERRULED} {' '.join(_POD_TO_JOB)}"
_TEMPLATE = "spec.template.spec"
# Where each kind keeps its pod, and what else to carry over.
_WORKLOADS = {
    "Pod": ("spec", ""),
    "Job": (_TEMPLATE, " Its `completions` become `array`, and its `backoffLimit` a RetryPolicy."),
    "CronJob": (f"spec.jobTemplate.{_TEMPLATE}", " Its `spec.schedule` becomes the job's `schedule`."),
    "PodTemplate": ("template.spec", ""),
    **dict.fromkeys(
        ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
        (_TEMPLATE, " A job runs to its end, and is not kept running."),
    ),
}


def has_manifest_shape(tree: object) -> bool:
    return (
        isinstance(tree, dict)
        and "kind" in tree
        and not tree.keys().isdisjoint(("metadata", "spec", "items"))
    )


def manifest_problem(tree: dict[str, Any]) -> Problem:
    kind = str(tree["kind"])[:100]
    if kind in _WORKLOADS:
        pod, more = _WORKLOADS[kind]
        fix = f"Write `jobs: [{{podSpec: ...}}]`, with its `{pod}` as the `podSpec`.{more}"
    else:
        fix = "Give it to kubectl. To run a pod here, write `jobs: [{podSpec: ...}]`."
    return Problem(("kind",), f"this is a Kubernetes {kind}, which Mulligan does not read. {fix}")


def adopt_pod(job: Json, pod: object, path: Path, remarks: Remarks) -> None:
    if isinstance(pod, dict) and has_manifest_shape(pod):
        remarks.refuse(path, manifest_problem(pod).message)
        return
    containers = pod.get("containers") if isinstance(pod, dict) else None
    if not (
        isinstance(pod, dict)
        and isinstance(containers, list)
        and containers
        and isinstance(containers[0], dict)
    ):
        remarks.refuse(path, "a pod needs a list of containers. Add one.")
        return
    if pod.get("restartPolicy") == "Never":
        del pod["restartPolicy"]
    drop(pod, _OVERRULED, path, remarks)
    drop(containers[0], "restartPolicy", (*path, "containers", 0), remarks)
    fields = {ours: pod.pop(theirs) for theirs, ours in _POD_TO_JOB.items() if theirs in pod}
    refuse_leftovers(pod, POD_FIELDS, path, remarks)
    kept = _without_nulls(pod)
    fields |= _container_fields(containers[0], (*path, "containers", 0), remarks)
    for key, value in fields.items():
        if key in job and key != "name":
            remarks.refuse((key,), f"the pod gives {key} too. Keep one.")
        job.setdefault(key, value)
    if is_absent(job.get("image")):
        # A job with no image runs as a process.
        drop(dict(kept), "initContainers volumes", path, remarks)
        for position in range(1, len(containers)):
            remarks.warn((*path, "containers", position))
    if isinstance(own := job.get("resources"), dict | None) or is_absent(own):
        _give_every_figure(kept["containers"][0], _without_nulls(own) if isinstance(own, dict) else {})
        _book(job, kept, path, remarks)
    job["pod"] = kept


def _book(job: Json, pod: Json, path: Path, remarks: Remarks) -> None:
    try:
        booked = booked_for(pod, path)
    except SpecError as error:
        remarks.errors += error.problems
        job.pop("resources", None)
        return
    if len(containers_of(pod)) > 1:
        job["resources"] = format_resources(booked)


def _without_nulls(tree: Any) -> Any:
    """Copy a tree without its null fields. In a command or as a variable's value, `null` is text."""
    if isinstance(tree, dict):
        return {
            key: _without_nulls(each)
            for key, each in tree.items()
            if not is_absent(each) or (key == "value" and each is not None)
        }
    return list(map(_without_nulls, tree)) if isinstance(tree, list) else tree


def _give_every_figure(container: Json, figures: Json) -> None:
    """Give a container a figure for each resource, and always a memory limit, to enforce and to grow."""
    requests = table(container, "resources", "requests")
    fallbacks = format_resources(DEFAULT_RESOURCES) | figures | requests
    limits = {name: figure for name, figure in fallbacks.items() if name == MEMORY or name not in requests}
    limits |= table(container, "resources", "limits")
    if SCRATCH in requests | limits:
        limits.pop(DISK, None)
    container["resources"] = table(container, "resources") | {"limits": limits}


def _container_fields(container: Json, path: Path, remarks: Remarks) -> Json:
    fields = {key: container.pop(key) for key in ("name", "image", "workingDir") if key in container}
    command = take(container, "command", list, path, remarks) + take(container, "args", list, path, remarks)
    env = {}
    for position, variable in enumerate(take(container, "env", list, path, remarks)):
        where = (*path, "env", position)
        if not (isinstance(variable, dict) and isinstance(variable.get("name"), str)):
            remarks.refuse(where, "write a variable as {name: NAME, value: VALUE}.")
        elif "valueFrom" not in variable:
            refuse_leftovers(variable, "name value valueFrom", where, remarks)
            env[variable["name"]] = variable.get("value", "")
    resources = _container_resources(
        take(container, "resources", dict, path, remarks), (*path, "resources"), remarks
    )
    refuse_leftovers(
        container, f"name image workingDir command args env resources {_KEPT_IN_CONTAINER}", path, remarks
    )
    return fields | {
        key: value for key, value in (("command", command), ("env", env), ("resources", resources)) if value
    }


def _container_resources(resources: Json, path: Path, remarks: Remarks) -> Json:
    merged = take(resources, "requests", dict, path, remarks) | take(resources, "limits", dict, path, remarks)
    refuse_leftovers(resources, "requests limits claims", path, remarks)
    return {DISK if name == SCRATCH else name: figure for name, figure in merged.items()}
