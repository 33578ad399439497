"""The environment variables that a job's command gets."""

import re

from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.spec.matrix import combination, substituted
from mulligan.engine.spec.quantities import CPU, MEMORY, disk_in

# A shell's flag, as in `sh -c` and `bash -lc`. The next word is code, which reads the variables itself.
_TAKES_CODE = re.compile(r"-[a-z]{0,3}c")
_SHELL = re.compile(r"(.*/)?(a|ba|da|k|z)?sh")


def process_variables(request: AttemptRequest, checkpoint_dir: str, result_file: str) -> dict[str, str]:
    """Return a process's variables. They name its GPUs, which a container would get from its cluster."""
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, request.gpus))}
    limit = {"MULLIGAN_TIME_LIMIT_SECONDS": f"{request.time_limit:.0f}"} if request.time_limit else {}
    owner = {"MULLIGAN_OWNER": request.owner} if request.owner else {}
    ours = mulligan_variables(request, checkpoint_dir, result_file) | limit | owner | devices
    return armada_variables(request) | request.spec.env | ours


def armada_variables(request: AttemptRequest) -> dict[str, str]:
    """Return the variables that a job written for Armada may read. The job's own values win."""
    spec, attempt = request.spec, request.id
    variables = {
        "ARMADA_JOB_ID": attempt.job,
        "ARMADA_JOB_RUN_ID": f"{attempt.job}-{attempt.number}-{attempt.rank}",
        "ARMADA_QUEUE": spec.queue,
        "ARMADA_JOB_SET_ID": spec.job_set_id or "",
    }
    if spec.replicas > 1:
        variables |= {"ARMADA_GANG_ID": attempt.job, "ARMADA_GANG_CARDINALITY": str(spec.replicas)}
    return variables if spec.pod else {}


def mulligan_variables(request: AttemptRequest, checkpoint_dir: str, result_file: str) -> dict[str, str]:
    variables: dict[str, object] = {
        "MULLIGAN_JOB_ID": request.id.job,
        "MULLIGAN_ATTEMPT": request.id.number,
        "MULLIGAN_RESTARTS": request.id.number - 1 - request.handed_back,
        "MULLIGAN_NODE": request.node,
        "MULLIGAN_MEMORY_BYTES": request.resources[MEMORY],
        "MULLIGAN_CPU": f"{request.resources[CPU] / 1000:.3f}".rstrip("0").rstrip("."),
        "MULLIGAN_CHECKPOINT_DIR": checkpoint_dir,
        "MULLIGAN_RESULT_FILE": result_file,
        "MULLIGAN_RANK": request.id.rank,
        "MULLIGAN_REPLICAS": request.spec.replicas,
        "MULLIGAN_LEADER_ADDRESS": request.first_address,
    }
    if disk := disk_in(request.resources):
        variables["MULLIGAN_DISK_BYTES"] = disk
    if request.index is not None:
        variables |= {"MULLIGAN_INDEX": request.index, **combination(request.spec.matrix, request.index)}
    return {name: str(value) for name, value in variables.items()}


def command_of(request: AttemptRequest) -> str | tuple[str, ...] | None:
    """Return the command. No shell reads a list, so `$name` in its words takes the matrix's value here."""
    command = request.spec.command
    if not (isinstance(command, tuple) and request.spec.matrix and request.index is not None):
        return command
    values, words = combination(request.spec.matrix, request.index), list[str]()
    for word in command:
        is_code = words and _TAKES_CODE.fullmatch(words[-1]) and any(map(_SHELL.fullmatch, words))
        words.append(word if is_code else substituted(word, values))
    return tuple(words)
