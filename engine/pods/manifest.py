"""The pod of one attempt."""

import hashlib
import math
import re
from copy import deepcopy

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.variables import armada_variables, command_of, mulligan_variables
from mulligan.engine.model import Model, timestamp
from mulligan.engine.pods.files import StoreAccess, add_sidecar, add_work_folder, has_only_stdin
from mulligan.engine.pods.resizing import PodMemory, first_memory
from mulligan.engine.spec.image import name_for_pods
from mulligan.engine.spec.job import Command, JobSpec, argv
from mulligan.engine.spec.node import Toleration
from mulligan.engine.spec.pod import (
    SCRATCH,
    Json,
    amounts_in,
    booked_for,
    containers_of,
    is_label_value,
    is_sidecar,
    table,
    tables,
    taint_keys_for,
)
from mulligan.engine.spec.quantities import DISK, GPU, MEMORY, Amounts, format_amount, format_memory
from mulligan.engine.spec.resources import NVIDIA_GPU
from mulligan.engine.spec.script import script_in

# Several pools, and several installations, may share a cluster.
OWNER_LABEL = "mulligan/owner"
AGENT_LABEL = "mulligan/agent"
JOB_LABEL = "mulligan/job"
ATTEMPT_LABEL = "mulligan/attempt"
NODE_ANNOTATION = "mulligan/node"
_MAIN = "main"
_CHECKPOINTS = "mulligan-checkpoint"
_CHECKPOINT_DIR = "/mulligan/checkpoint"
_SCRIPTS = "mulligan-scripts"
_SCRIPT_DIR = "/mulligan/scripts"
_TERMINATION_LOG = "/dev/termination-log"
_LEADER = "MULLIGAN_LEADER_ADDRESS"
_SHARED_WITH_STEPS = (
    "image",
    "imagePullPolicy",
    "workingDir",
    "env",
    "envFrom",
    "resources",
    "securityContext",
    "volumeMounts",
)
# Autoscalers would otherwise evict a running pod to empty its node.
_KEEP_FROM_AUTOSCALERS = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_LONGEST_DEADLINE = 2**31 - 1


class SecretKey(Model):
    name: str
    key: str


class PodTarget(Model):
    """Where a pod goes, and what it is given there."""

    node: str
    namespace: str
    labels: dict[str, str]
    checkpoint_claim: str | None = None
    store_access: StoreAccess | None = None
    # Whether the agent will resize it. If not, it has its highest limit from the start.
    is_resized: bool = False
    # The secret of each variable, by the variable's name.
    secrets: dict[str, SecretKey]


def job_key(attempt: AttemptId) -> str:
    digest = hashlib.sha256(f"{attempt.job}@{timestamp(attempt.submitted_at)}".encode()).hexdigest()
    return f"{re.sub('[^a-z0-9]+', '-', attempt.job.lower())[:38].strip('-') or 'job'}-{digest[:12]}"


def pod_name(attempt: AttemptId) -> str:
    return f"{job_key(attempt)}-{attempt.number}" + (f"-{attempt.rank}" if attempt.rank else "")


def is_earlier_attempt(pod: Json, attempt: AttemptId) -> bool:
    """Whether a pod is of another attempt of the job. One deleted by force stays only for finalizers."""
    labels = table(pod, "metadata", "labels")
    return (
        labels.get(JOB_LABEL) == job_key(attempt)
        and labels.get(ATTEMPT_LABEL) != str(attempt.number)
        and pod["metadata"].get("deletionGracePeriodSeconds") != 0
    )


def manifest(request: AttemptRequest, target: PodTarget) -> Json:
    pod: Json = deepcopy(request.spec.pod or {"containers": [{"resources": _exactly(request.resources)}]})
    main = pod["containers"][0]
    _fill_in(main, request.spec.but(command=command_of(request)))
    _limit_init_containers(pod)
    if request.growth:
        _state_memory_requests(pod)
    memory = PodMemory(request.booked[MEMORY], request.memory_ceiling)
    _resize(pod, first_memory(request) if target.is_resized else memory, request.resources.get(DISK))
    if request.spec.needs_store and not has_only_stdin(request.spec):
        add_work_folder(pod, request)
    steps = [
        {key: deepcopy(main[key]) for key in _SHARED_WITH_STEPS if key in main}
        | {"name": f"mulligan-init-{number}", "command": _words(command, f"init-{number}")}
        for number, command in enumerate(request.spec.init, 1)
    ]
    pod["initContainers"] = [*pod.get("initContainers", ()), *steps]
    for container in containers_of(pod):
        _equip(container, request, target)
    claim = {"persistentVolumeClaim": {"claimName": target.checkpoint_claim}}
    pod["volumes"] = [
        *pod.get("volumes", ()),
        {"name": _CHECKPOINTS, **(claim if target.checkpoint_claim else {"emptyDir": {}})},
    ]
    scripts = _mount_scripts(pod, [main, *steps], request.spec)
    pod.setdefault(
        "automountServiceAccountToken", bool(pod.keys() & {"serviceAccount", "serviceAccountName"})
    )
    _bind(pod, target.node)
    pod |= {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": math.ceil(request.spec.grace_period),
        "tolerations": [
            *map(_toleration, request.spec.tolerations),
            *_patience(request),
            *(
                {"key": key, "operator": "Exists", "effect": "NoSchedule"}
                for key in taint_keys_for(request.resources)
            ),
        ],
    }
    if request.time_limit:
        # The agent keeps the time limit. Kubernetes counts the start as well, so this only backs it up.
        starts = request.start_window * (len(pod["initContainers"]) + 1)
        pod["activeDeadlineSeconds"] = min(math.ceil(request.time_limit + starts), _LONGEST_DEADLINE)
    if request.spec.needs_store and target.store_access:
        add_sidecar(pod, request, target.store_access)
    as_label = request.id.job if is_label_value(request.id.job) else job_key(request.id)
    metadata = {
        "name": pod_name(request.id),
        "namespace": target.namespace,
        "labels": _with_job_id(request.spec.labels, as_label)
        | target.labels
        | {
            "app.kubernetes.io/managed-by": "mulligan",
            JOB_LABEL: job_key(request.id),
            ATTEMPT_LABEL: str(request.id.number),
        },
        "annotations": _KEEP_FROM_AUTOSCALERS
        | _with_job_id(request.spec.annotations, request.id.job)
        | {"mulligan/job-id": request.id.job, NODE_ANNOTATION: target.node}
        | scripts,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def with_leader(pod: Json, address: str) -> Json:
    pod = deepcopy(pod)
    for container in containers_of(pod["spec"]):
        container["env"] = [
            {"name": _LEADER, "value": address} if each["name"] == _LEADER else each
            for each in container["env"]
        ]
    return pod


def _with_job_id(written: dict[str, str], job: str) -> dict[str, str]:
    """Put the job's id in place of `{JobId}` in each value, as Armada does."""
    return {key: value.replace("{JobId}", job) for key, value in written.items()}


def _literal(text: str) -> str:
    """Escape dollars, since Kubernetes would put a variable's value for `$(NAME)`, and one for two."""
    return text.replace("$", "$$")


def _words(command: Command, script_name: str) -> list[str]:
    script = script_in(command)
    return list(map(_literal, script.argv(f"{_SCRIPT_DIR}/{script_name}") if script else argv(command)))


def _mount_scripts(pod: Json, containers: list[Json], spec: JobSpec) -> dict[str, str]:
    """Mount scripts from annotations, so an image needs no writable folder. Return those annotations."""
    commands = {_MAIN: spec.command} | {f"init-{number}": each for number, each in enumerate(spec.init, 1)}
    annotations, files = {}, []
    for container, (name, command) in zip(containers, commands.items(), strict=True):
        if script := script_in(command):
            annotations[key := f"mulligan/script-{name}"] = script.text
            files.append({"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}})
            container["volumeMounts"].append({"name": _SCRIPTS, "mountPath": _SCRIPT_DIR, "readOnly": True})
    if files:
        pod["volumes"].append({"name": _SCRIPTS, "downwardAPI": {"items": files}})
    return annotations


def _exactly(amounts: Amounts) -> Json:
    figures = {name: format_amount(name, amount) for name, amount in amounts.items()}
    return {"requests": figures, "limits": figures}


def _fill_in(main: Json, spec: JobSpec) -> None:
    """Fill in the main container with what the job gives and its pod does not."""
    main.setdefault("name", _MAIN)
    main["image"] = name_for_pods(str(main.get("image", spec.image)))
    if spec.working_dir:
        main.setdefault("workingDir", spec.working_dir)
    if spec.command and not (main.get("command") or main.get("args")):
        main["command"] = _words(spec.command, _MAIN)
    given = {each.get("name") for each in tables(main, "env")}
    main["env"] = [
        *main.get("env", ()),
        *(
            {"name": name, "value": _literal(value)}
            for name, value in spec.env.items()
            if name not in given and name not in spec.inherited
        ),
    ]


def _limit_init_containers(pod: Json) -> None:
    """Give init containers with no memory figure the main one's. No bump would reach a LimitRange's."""
    main = table(pod["containers"][0], "resources")
    for container in tables(pod, "initContainers"):
        if not is_sidecar(container) and MEMORY not in booked_for({"containers": [container]}):
            for side in ("requests", "limits"):
                if figure := table(main, side).get(MEMORY):
                    own = table(container, "resources")
                    container["resources"] = own | {side: table(own, side) | {MEMORY: figure}}


def _state_memory_requests(pod: Json) -> None:
    """Set memory requests to the written limits, so that they come to what the job has booked."""
    for container in containers_of(pod):
        resources = table(container, "resources")
        if limit := table(resources, "limits").get(MEMORY):
            resources["requests"] = table(resources, "requests") | {MEMORY: limit}


def _resize(pod: Json, memory: PodMemory, disk: int | None) -> None:
    """Scale the memory requests, the memory limits and the disk, each by one factor, to fit the grant."""
    written, written_disk = booked_for(pod)[MEMORY], booked_for(pod).get(DISK)
    for container in containers_of(pod):
        for side in table(container, "resources").keys() & {"requests", "limits"}:
            amounts = amounts_in(container, side)
            if MEMORY in amounts:
                amounts[MEMORY] = (
                    amounts[MEMORY] * (memory.limit if side == "limits" else memory.request) // written
                )
            scratch = amounts.pop(DISK, 0)
            if disk and written_disk:
                scratch = scratch * disk // written_disk
            container["resources"][side] = {
                NVIDIA_GPU if name == GPU else name: format_amount(name, amount)
                for name, amount in amounts.items()
                if amount
            } | ({SCRATCH: format_memory(scratch)} if scratch else {})


def _equip(container: Json, request: AttemptRequest, target: PodTarget) -> None:
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    result_file = container.get("terminationMessagePath", _TERMINATION_LOG)
    own = {each.get("name") for each in container.get("env", ())}
    # Python buffers what it prints to a pipe, and loses that when it is killed.
    defaults = {"PYTHONUNBUFFERED": "1"} | armada_variables(request)
    values = {name: value for name, value in defaults.items() if name not in own}
    values |= mulligan_variables(request, _CHECKPOINT_DIR, result_file)
    ours: dict[str, Json] = {name: {"value": _literal(value)} for name, value in values.items()}
    if not request.id.rank:
        ours[_LEADER] = {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    ours |= {name: {"valueFrom": {"secretKeyRef": key.model_dump()}} for name, key in target.secrets.items()}
    # Ours come first, so that a pod's own variables can be made from them.
    container["env"] = [
        *({"name": name, **source} for name, source in ours.items()),
        *(each for each in container.get("env", ()) if each.get("name") not in ours),
    ]
    mount = {"name": _CHECKPOINTS, "mountPath": _CHECKPOINT_DIR}
    if target.checkpoint_claim:
        mount["subPath"] = job_key(request.id)
    container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]


def _bind(pod: Json, node: str) -> None:
    """Tie the pod to its node by affinity, not `nodeName`, so the cluster's scheduler has the last word."""
    pod.pop("nodeName", None)
    required = (
        pod.setdefault("affinity", {})
        .setdefault("nodeAffinity", {})
        .setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    )
    ours = {"key": "metadata.name", "operator": "In", "values": [node]}
    required["nodeSelectorTerms"] = [
        term | {"matchFields": [*term.get("matchFields", ()), ours]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]


def _patience(request: AttemptRequest) -> list[Json]:
    """Return tolerations of a silent node, from which Kubernetes would evict a pod after five minutes."""
    seconds = (
        {} if request.spec.keep_running_offline else {"tolerationSeconds": math.ceil(request.lost_after)}
    )
    return [
        {"key": f"node.kubernetes.io/{trouble}", "operator": "Exists", "effect": "NoExecute", **seconds}
        for trouble in ("not-ready", "unreachable")
    ]


def _toleration(toleration: Toleration) -> Json:
    fields = toleration.model_dump(exclude_none=True)
    return fields | {"value": ""} if toleration.operator == "Exists" else fields
