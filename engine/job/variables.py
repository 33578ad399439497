"""The environment variables that a job's command gets."""

import re

from mulligan.engine.job.node_messages import AttemptRequest
from mulligan.engine.spec.matrix import combination
from mulligan.engine.spec.quantities import CPU, MEMORY

_WHOLE_VARIABLE = re.compile(r"(?P<flag>(?:[\w.+-]+=)?)\$(?:(?P<bare>\w+)|\{(?P<braced>\w+)\})")


def process_variables(request: AttemptRequest, checkpoint_dir: str, result_file: str) -> dict[str, str]:
    """A container has its GPUs from the cluster, and a process by this variable."""
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, request.gpus))}
    return request.spec.env | mulligan_variables(request, checkpoint_dir, result_file) | devices


def mulligan_variables(request: AttemptRequest, checkpoint_dir: str, result_file: str) -> dict[str, str]:
    variables: dict[str, object] = {
        "MULLIGAN_JOB_ID": request.id.job,
        "MULLIGAN_ATTEMPT": request.id.number,
        "MULLIGAN_NODE": request.node,
        "MULLIGAN_MEMORY_BYTES": request.resources[MEMORY],
        "MULLIGAN_CPU": f"{request.resources[CPU] / 1000:.3f}".rstrip("0").rstrip("."),
        "MULLIGAN_CHECKPOINT_DIR": checkpoint_dir,
        "MULLIGAN_RESULT_FILE": result_file,
        "MULLIGAN_RANK": request.id.rank,
        "MULLIGAN_REPLICAS": request.spec.replicas,
        "MULLIGAN_LEADER_ADDRESS": request.first_address,
    }
    if request.index is not None:
        variables |= {"MULLIGAN_INDEX": request.index, **combination(request.spec.matrix, request.index)}
    return {name: str(value) for name, value in variables.items()}


def command_of(request: AttemptRequest) -> str | tuple[str, ...] | None:
    """No shell reads a list, so a word that is `$name` or `--flag=$name` takes its matrix value here."""
    command = request.spec.command
    if not (isinstance(command, tuple) and request.spec.matrix and request.index is not None):
        return command
    values = combination(request.spec.matrix, request.index)

    def filled_in(word: str) -> str:
        found = _WHOLE_VARIABLE.fullmatch(word)
        name = found and (found["bare"] or found["braced"])
        return found["flag"] + values[name] if found and name and name in values else word

    return tuple(map(filled_in, command))
