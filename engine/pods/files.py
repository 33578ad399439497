"""The sidecar that brings a pod's inputs from the store, and sends its outputs there.

Its startup probe holds the job's containers back until it has fetched. The kubelet signals it once they have
ended, and it says in its termination message what it kept.
"""

from pydantic import ValidationError

from mulligan.engine.attempt.handover import Inputs
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome
from mulligan.engine.attempt.stored_files import keeps_outputs, with_outputs, without_outputs
from mulligan.engine.model import Model
from mulligan.engine.spec.files import STDIN_FILE, Outputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.output_patterns import patterns_of
from mulligan.engine.spec.pod import Json, containers_of, table

FILES_CONTAINER = "mulligan-files"
WORK_DIR = "/mulligan/work"
# The sidecar's own. The file appears once the inputs are in place, and has their stamps.
FETCHED_FILE = "/mulligan/files/fetched"
LONGEST_UPLOAD_SECONDS = 3600
BAD_INPUTS_STATUS = 65
_WORK_VOLUME = "mulligan-work"
_STDIN_DIR = "/mulligan/stdin"


class StoreAccess(Model):
    image: str
    secret: str | None
    temporal_namespace: str


class Transfers(Model):
    """The sidecar's orders."""

    store: str
    namespace: str
    pool: str
    attempt: AttemptId
    inputs: Inputs
    stdin_digest: str | None = None
    outputs: tuple[str, ...]
    keeps_unchanged: bool = False


class KeptFiles(Model):
    outputs: Outputs | None = None
    note: str | None = None
    error: str | None = None


def has_only_stdin(spec: JobSpec) -> bool:
    """Whether a job's store is just for its standard input, so that it starts in its image's own folder."""
    return bool(spec.stdin_digest and not spec.has_files)


def _redirect_stdin(main: Json) -> None:
    """Have the image's shell give the command its input, since Kubernetes takes none from a file."""
    script = f'exec "$$@" <{_STDIN_DIR}/{STDIN_FILE}'
    main["command"] = ["/bin/sh", "-c", script, "mulligan", *main["command"]]
    main["volumeMounts"].append({"name": FILES_CONTAINER, "mountPath": _STDIN_DIR, "readOnly": True})


def add_work_folder(pod: Json, request: AttemptRequest) -> None:
    pod["containers"][0]["workingDir"] = f"{WORK_DIR}/{request.spec.working_dir or ''}".rstrip("/")
    for container in containers_of(pod):
        mount = {"name": _WORK_VOLUME, "mountPath": WORK_DIR}
        container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]


def add_sidecar(pod: Json, request: AttemptRequest, access: StoreAccess) -> None:
    spec, context = request.spec, table(pod["containers"][0], "securityContext")
    transfers = Transfers(
        store=str(spec.store),
        namespace=access.temporal_namespace,
        pool=request.pool,
        attempt=request.id,
        inputs=Inputs.of(spec, request.id.job, request.index),
        stdin_digest=spec.stdin_digest,
        outputs=() if request.id.rank else patterns_of(spec, request.id.job, request.index),
        keeps_unchanged=spec.keeps_unchanged,
    )
    if not {"runAsUser", "runAsNonRoot"} & {*context, *table(pod, "securityContext")}:
        # The image chooses the job's user, and only root can read whatever that one writes.
        context = {"runAsUser": 0}
    orders = transfers.model_dump_json(exclude_defaults=True).replace("$", "$$")
    sidecar = {
        "name": FILES_CONTAINER,
        "image": access.image,
        "command": ["python", "-P", "-m", "mulligan.worker.pod_files", orders],
        "envFrom": [{"secretRef": {"name": access.secret}}] if access.secret else [],
        "restartPolicy": "Always",
        "securityContext": context,
        "startupProbe": {
            "exec": {"command": ["test", "-e", FETCHED_FILE]},
            "periodSeconds": 1,
            "timeoutSeconds": 30,
            "failureThreshold": 2**31 - 1,
        },
        # The sidecar works only while the job does not, so it books nothing.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "512Mi"}},
        "volumeMounts": [
            {"name": _WORK_VOLUME, "mountPath": WORK_DIR},
            {"name": FILES_CONTAINER, "mountPath": FETCHED_FILE.rpartition("/")[0]},
        ],
    }
    pod["initContainers"].insert(0, sidecar)
    pod["volumes"] += ({"name": name, "emptyDir": {}} for name in (_WORK_VOLUME, FILES_CONTAINER))
    if spec.stdin_digest:
        _redirect_stdin(pod["containers"][0])
    # This is all the time that a sidecar gets. When we stop the pod, we give the job's own grace period.
    pod["terminationGracePeriodSeconds"] += LONGEST_UPLOAD_SECONDS
    if "activeDeadlineSeconds" in pod:
        pod["activeDeadlineSeconds"] = min(pod["activeDeadlineSeconds"] + LONGEST_UPLOAD_SECONDS, 2**31 - 1)


def with_kept_files(outcome: Outcome, request: AttemptRequest, last_words: str) -> Outcome:
    if not keeps_outputs(request, outcome):
        return outcome
    try:
        kept = KeptFiles.model_validate_json(last_words)
    except ValidationError:
        return without_outputs(outcome, "its pod was stopped before they were sent.")
    if kept.error:
        return without_outputs(outcome, kept.error)
    return with_outputs(outcome, kept.outputs, kept.note)
