"""Recognises a Kubernetes manifest, and says how to write it as a job."""

from typing import Any

from mulligan.engine.spec.source import Problem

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
