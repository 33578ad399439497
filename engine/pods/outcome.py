"""Reads from a pod whether its attempt is over, and why."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.own_oom_report import reports_oom
from mulligan.engine.attempt.result import (
    is_call,
    with_result,
    with_result_of_failure,
    with_unreadable_result,
)
from mulligan.engine.model import Model, Moment, moment
from mulligan.engine.pods.files import BAD_INPUTS_STATUS, FILES_CONTAINER, with_kept_files
from mulligan.engine.pods.memory_use import used_at_eviction
from mulligan.engine.retry.failure import Ending, Exit, PodEvidence, categorize, claims, internal_failure
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.pod import POD_ENFORCEMENT, Json, containers_of, is_sidecar, table, tables
from mulligan.engine.spec.quantities import MEMORY, disk_in

# The cluster's scheduler may not yet know that the last pod on the node has gone.
_UNSCHEDULABLE_SECONDS = 5.0
_SETTLING_SECONDS = 5.0
_MOST_MESSAGE = 1000
# What a kubelet keeps of a container's termination message, and of a pod's together.
_MESSAGE_BYTES, _POD_MESSAGE_BYTES = 4096, 12 << 10
_ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing")
_UNKNOWN_ENDS = (("Unknown", 255), ("ContainerStatusUnknown", 137))
_NOT_ADMITTED = ("Pod was rejected", "Pod The node had condition")
_OVER_ITS_DISK = re.compile(
    r"ephemeral local storage usage exceeds|exceeded its local ephemeral storage limit"
)
_NODE_LOW_ON_DISK = re.compile(r"low on resource: ephemeral-storage")
_OVER_ITS_REQUEST = re.compile(r"has larger consumption of|exceeds its request")
_MAY_BE_OOM = (
    "Something killed it, and the cluster does not say what. containerd reports some OOMs so, "
    "most often at a container's start."
)
_DISRUPTIONS = {
    "EvictionByEvictionAPI": Ending.DRAINED,
    "PreemptionByScheduler": Ending.EVICTED,
    "TerminationByKubelet": Ending.EVICTED,
}


class PodOutcome(Model):
    ending: Ending
    message: str | None = None
    returned_by: Annotated[Literal["node", "namespace"] | None, Field(alias="rebuffedBy")] = None
    # What category rules may look at, if they may look at the pod.
    evidence: Annotated[PodEvidence | None, Field(alias="signs")] = None
    exit_code: int | None = None
    started_at: Moment | None = None
    finished_at: Moment | None = None
    # The first container's termination message, and the length from which a kubelet cuts it.
    termination_message: Annotated[str, Field(alias="lastWords")] = ""
    termination_message_limit: Annotated[int, Field(alias="mostLastWords")] = _MESSAGE_BYTES
    # The termination message of the sidecar for files.
    kept_files: str = ""
    # A sample, so the true peak may be higher.
    peak_memory: int | None = None

    @property
    def is_success(self) -> bool:
        return (self.ending, self.exit_code) == (Ending.EXITED, 0)


def _seconds(stamp: str | None) -> float | None:
    """Parse a timestamp. Return None for 1970, the start of a container that could not be executed."""
    return (datetime.fromisoformat(stamp).timestamp() or None) if stamp else None


def statuses_of(pod: Json) -> dict[str, Json]:
    status = table(pod, "status")
    return {
        each["name"]: each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in tables(status, key)
    }


def _state(pod: Json, container: Json, state: str) -> Json:
    return table(statuses_of(pod), container["name"], "state", state)


def _started_at(pod: Json, container: Json) -> float | None:
    return _seconds(
        (_state(pod, container, "running") or _state(pod, container, "terminated")).get("startedAt")
    )


def running_since(pod: Json) -> float | None:
    return _seconds(_state(pod, pod["spec"]["containers"][0], "running").get("startedAt"))


def gates_of(pod: Json) -> list[str]:
    """Name what holds a pod back from the cluster's scheduler, as Kueue does until its queue has room."""
    return [each["name"] for each in tables(pod["spec"], "schedulingGates")]


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in tables(table(pod, "status"), "conditions") if each["type"] == kind), {})


def has_finished(pod: Json) -> bool:
    return table(pod, "status").get("phase") in ("Succeeded", "Failed")


def is_deleted(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _own_containers(pod: Json) -> list[Json]:
    return [each for each in containers_of(pod["spec"]) if each["name"] != FILES_CONTAINER]


def _is_sending_outputs(pod: Json) -> bool:
    has_ended = all(_state(pod, each, "terminated") for each in pod["spec"]["containers"])
    return has_ended and bool(_state(pod, {"name": FILES_CONTAINER}, "running")) and not has_finished(pod)


def _has_lost_a_container(pod: Json) -> bool:
    """Whether a container was found dead after a reboot, or not found at all. Its exit code is made up."""
    ends = (_state(pod, each, "terminated") for each in containers_of(pod["spec"]) if not is_sidecar(each))
    return any((each.get("reason"), each.get("exitCode")) in _UNKNOWN_ENDS for each in ends)


def _exits(pod: Json) -> Iterator[Exit]:
    """Yield the exits of the containers that failed. A sidecar is killed as a matter of course."""
    for container in _own_containers(pod):
        ended = _state(pod, container, "terminated")
        earlier = table(statuses_of(pod), container["name"], "lastState", "terminated")
        oom = next((each for each in (ended, earlier) if each.get("reason") == "OOMKilled"), None)
        if oom or (ended.get("exitCode") and not is_sidecar(container)):
            yield Exit(
                container=container["name"],
                code=(oom or ended)["exitCode"],
                condition="OOMKilled" if oom else None,
                message=(oom or ended).get("message", ""),
            )


def trouble_of(pod: Json) -> str:
    """Return what the kubelet says of the pod, or of a container that it could not start."""
    status = table(pod, "status")
    waits = [_state(pod, each, "waiting") for each in containers_of(pod["spec"])]
    ends = [_state(pod, each, "terminated") for each in containers_of(pod["spec"])]
    troubles = [
        status,
        *(each for each in waits if each.get("reason") not in _ORDINARY_WAITS),
        *(each for each in ends if each.get("reason") in ("StartError", "ContainerCannotRun")),
    ]
    said = (": ".join(filter(None, (each.get("reason"), each.get("message")))) for each in troubles)
    return " ".join(dict.fromkeys(filter(None, said)))


def _poison(failed: Exit, containers: list[Json]) -> str:
    [container] = (each for each in containers if each["name"] == failed.container)
    limit = failed.condition and table(container, "resources", "limits").get(MEMORY)
    return f"That was in container {failed.container}" + (f", whose own limit is {limit}." if limit else ".")


def pod_outcome_of(pod: Json, ending: Ending, message: str | None = None) -> PodOutcome:
    containers, error = _own_containers(pod), trouble_of(pod)
    exits = sorted(_exits(pod), key=lambda each: not each.condition)
    main = _state(pod, pod["spec"]["containers"][0], "terminated")
    starts = list(filter(None, (_started_at(pod, each) for each in containers)))
    ends = list(
        filter(None, (_seconds(_state(pod, each, "terminated").get("finishedAt")) for each in containers))
    )
    poison = _poison(exits[0], containers) if exits and len(containers) > 1 else None
    return PodOutcome(
        ending=ending,
        message=(message or error)[:_MOST_MESSAGE] or poison,
        evidence=PodEvidence(exits=tuple(exits), error=error),
        exit_code=exits[0].code if exits else main.get("exitCode"),
        started_at=moment(min(starts)) if starts else None,
        finished_at=moment(max(ends)) if ends and has_finished(pod) else None,
        termination_message=main.get("message", ""),
        termination_message_limit=min(_MESSAGE_BYTES, _POD_MESSAGE_BYTES // len(containers_of(pod["spec"]))),
        kept_files=_state(pod, {"name": FILES_CONTAINER}, "terminated").get("message", ""),
    )


def read_pod(
    pod: Json, request: AttemptRequest, created_at: float, now: float, *, is_gone: bool = False
) -> PodOutcome | None:
    """Return the outcome of a pod that we have not deleted, or None while its attempt goes on."""
    status, exits = table(pod, "status"), list(_exits(pod))
    disruption = _condition(pod, "DisruptionTarget")
    cause = disruption.get("reason", "") if disruption.get("status") == "True" else ""
    if status.get("reason") == "Evicted":
        return _read_eviction(pod, request)
    # A job that is told to stop may well exit with 0.
    if (
        is_deleted(pod)
        or (is_gone and not has_finished(pod))
        or (cause in _DISRUPTIONS and has_finished(pod))
    ):
        said = disruption.get("message") if cause else None
        return pod_outcome_of(pod, _DISRUPTIONS.get(cause, Ending.LOST), said or "Someone deleted its pod.")
    if _is_sending_outputs(pod):
        return None
    if any(each.condition for each in exits):
        return pod_outcome_of(pod, Ending.OOM)
    if status.get("reason") == "DeadlineExceeded":
        return pod_outcome_of(pod, Ending.TIMEOUT)
    has_started = any(_started_at(pod, each) for each in containers_of(pod["spec"]))
    if has_finished(pod) and status.get("reason") and not has_started:
        # The kubelet did not admit it.
        return pod_outcome_of(pod, Ending.RETURNED).but(returned_by="node", exit_code=None)
    if _has_lost_a_container(pod):
        return pod_outcome_of(pod, Ending.LOST, "Its node lost the container, as in a reboot.").but(
            exit_code=None
        )
    if status.get("phase") == "Succeeded" or (exits and (has_finished(pod) or _outlives(pod, exits[0], now))):
        was_killed = exits and exits[0].code == 137
        return pod_outcome_of(pod, Ending.EXITED, _MAY_BE_OOM if was_killed else None)
    if has_finished(pod):
        return pod_outcome_of(pod, Ending.POD_FAILED).but(exit_code=None)
    return _read_progress(pod, request, created_at, now)


def _read_eviction(pod: Json, request: AttemptRequest) -> PodOutcome:
    message = table(pod, "status").get("message", "")
    if message.startswith(_NOT_ADMITTED):
        return pod_outcome_of(pod, Ending.RETURNED).but(returned_by="node", exit_code=None)
    if _OVER_ITS_DISK.search(message):
        return pod_outcome_of(pod, Ending.DISK)
    if _NODE_LOW_ON_DISK.search(message):
        # The kubelet begins with the pod that is furthest over its request, which with no `disk` is 0.
        is_within = disk_in(request.resources) and not _OVER_ITS_REQUEST.search(message)
        return pod_outcome_of(pod, Ending.DISK_FULL if is_within else Ending.EVICTED)
    if request.growth and (used := used_at_eviction(message)):
        # The rule is the same as on a machine that runs short.
        gives_way = Ending.EVICTED if request.growth.keeps_request else Ending.RECLAIMED
        ending = Ending.OOM if used > request.growth.request else gives_way
        return pod_outcome_of(pod, ending).but(peak_memory=used)
    return pod_outcome_of(pod, Ending.EVICTED)


def _outlives(pod: Json, failed: Exit, now: float) -> bool:
    """Whether a pod has run on too long after a container failed. An eviction shows only after its kills."""
    ended_at = _seconds(_state(pod, {"name": failed.container}, "terminated").get("finishedAt")) or 0
    return now - ended_at >= _SETTLING_SECONDS


def _read_progress(pod: Json, request: AttemptRequest, created_at: float, now: float) -> PodOutcome | None:
    spec = pod["spec"]
    if gates_of(pod):
        return None
    if not spec.get("nodeName"):
        scheduled = _condition(pod, "PodScheduled")
        is_refused = scheduled.get("status") == "False" and not table(pod, "status").get("nominatedNodeName")
        if now - created_at < (
            min(_UNSCHEDULABLE_SECONDS, request.start_window) if is_refused else request.start_window
        ):
            return None
        said = f"The cluster did not schedule its pod. {scheduled.get('message', '')}"
        return PodOutcome(ending=Ending.RETURNED, message=said.strip()[:_MOST_MESSAGE], returned_by="node")
    if any(_state(pod, each, "waiting").get("reason") == "InvalidImageName" for each in containers_of(spec)):
        return pod_outcome_of(pod, Ending.REFUSED)
    fetcher = statuses_of(pod).get(FILES_CONTAINER, {})
    for ended in (table(fetcher, key, "terminated") for key in ("state", "lastState")):
        if ended.get("exitCode") == BAD_INPUTS_STATUS:
            return PodOutcome(ending=Ending.REFUSED, message=ended.get("message", "")[:_MOST_MESSAGE])
    starts = list(filter(None, (_started_at(pod, each) for each in spec["containers"])))
    if len(starts) == len(spec["containers"]):
        # Kubernetes rounds a time down to the second.
        is_late = request.time_limit and now - (max(starts) + 1) >= request.time_limit
        return pod_outcome_of(pod, Ending.TIMEOUT) if is_late else None
    steps = (
        _started_at(pod, each)
        if is_sidecar(each)
        else _seconds(_state(pod, each, "terminated").get("finishedAt"))
        for each in tables(spec, "initContainers")
    )
    is_slow = now - max([created_at, *(step + 1 for step in steps if step)]) >= request.start_window
    return pod_outcome_of(pod, Ending.START_TIMEOUT) if is_slow else None


def read_refusal(status: int, message: str) -> PodOutcome:
    """Return the outcome of a pod that the API server would not create."""
    said = message[:_MOST_MESSAGE]
    # A quota that is full or not yet counted, and credentials that the operator can mend.
    passing = ("exceeded quota", "status unknown for quota", "cannot create resource", "cannot get resource")
    if status == 401 or (status == 403 and any(words in message for words in passing)):
        return PodOutcome(ending=Ending.RETURNED, message=said, returned_by="namespace")
    return PodOutcome(ending=Ending.REFUSED, message=f"The cluster refused its pod: {said}")


def attempt_outcome(pod_outcome: PodOutcome, request: AttemptRequest, rules: ErrorCategories) -> Outcome:
    ending, evidence = pod_outcome.ending, _evidence_of(pod_outcome, request)
    never_started = ending in (Ending.START_TIMEOUT, Ending.RETURNED, Ending.REFUSED)
    if never_started and evidence and claims(rules, evidence):
        ending = Ending.POD_FAILED
    exits = evidence.exits if evidence and not request.spec.states_memory else ()
    has_run_out = any(reports_oom(each.message, each.code) for each in exits)
    outcome = Outcome(
        ending=ending,
        failure=internal_failure(ending)
        if ending is Ending.REFUSED
        else categorize(
            ending, pod_outcome.exit_code, "", rules, evidence or PodEvidence(), reports_oom=has_run_out
        ),
        exit_code=pod_outcome.exit_code,
        peak_memory=pod_outcome.peak_memory,
        # An evicted pod may show no trace of its containers' start.
        enforcement=POD_ENFORCEMENT if pod_outcome.started_at or pod_outcome.peak_memory else None,
        message=pod_outcome.message or (_last_event(evidence) if never_started else None),
        started_at=pod_outcome.started_at,
        finished_at=pod_outcome.finished_at,
        returned_by=pod_outcome.returned_by if ending is Ending.RETURNED else None,
    )
    outcome = with_kept_files(outcome, request, pod_outcome.kept_files)
    if not outcome.succeeded or request.id.rank:
        last_line = pod_outcome.termination_message.rpartition("\n")[2]
        return with_result_of_failure(outcome, request.spec, last_line.encode())
    words = pod_outcome.termination_message.encode()
    if len(words) >= pod_outcome.termination_message_limit:
        read = with_unreadable_result(
            outcome, f"a pod's holds under {pod_outcome.termination_message_limit} bytes"
        )
        # The start of the message is gone.
        looks_like_json = any(mark in words for mark in b'{["')
    else:
        read, looks_like_json = with_result(outcome, words), words.lstrip().startswith(b"{")
    # A pod that was written for Kubernetes may leave a plain message there.
    return outcome if read.failure and request.spec.pod and not looks_like_json else read


def last_output(pod_outcome: PodOutcome, request: AttemptRequest) -> str:
    """Return the failed container's termination message, unless it may show the pod's secrets."""
    exits = evidence.exits if (evidence := _evidence_of(pod_outcome, request)) else ()
    return exits[0].message[-_MESSAGE_BYTES:] if exits and not request.spec.secrets else ""


def _evidence_of(pod_outcome: PodOutcome, request: AttemptRequest) -> PodEvidence | None:
    """Return a pod's evidence. A failed call's message is its last words, less the result that follows."""
    if not ((evidence := pod_outcome.evidence) and is_call(request.spec)):
        return evidence
    exits = (each.but(message=re.sub(r"\n\{.*\}\Z", "\n", each.message)) for each in evidence.exits)
    return evidence.but(exits=tuple(exits))


def _last_event(evidence: PodEvidence | None) -> str | None:
    if not (evidence and evidence.events):
        return None
    return f"Its pod's last event was {evidence.events[-1].reason}: {evidence.events[-1].message}"
