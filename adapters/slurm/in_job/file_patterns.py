"""The files of `--output`, `--error` and `--input`."""

import os
import re
import select
from collections.abc import Mapping
from pathlib import Path

from mulligan.adapters.slurm.in_job.step_settings import StepSettings

_FIELD = re.compile(r"%([0-9]{0,2})(.)")
# What Slurm writes for `%a` outside an array.
_NO_INDEX = "4294967294"


def file_name(pattern: str, env: Mapping[str, str], step: str = "batch") -> str:
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, index = env["SLURM_JOB_ID"], env.get("SLURM_ARRAY_TASK_ID")
    values = {
        "%": "%",
        "A": env.get("SLURM_ARRAY_JOB_ID", job),
        "a": index or _NO_INDEX,
        "b": (index or _NO_INDEX)[-1],
        "J": job if step == "batch" else f"{job}.{step}",
        "j": job,
        "N": env["SLURMD_NODENAME"],
        "n": env.get("SLURM_NODEID", "0"),
        "s": step,
        "t": env.get("SLURM_PROCID", "0"),
        "u": env["SLURM_JOB_USER"],
        "x": env["SLURM_JOB_NAME"],
    }

    def filled(field: re.Match[str]) -> str:
        value = values.get(field[2], field[0])
        return value.zfill(min(int(field[1] or 0), 10)) if value.isdecimal() else value

    return _FIELD.sub(filled, pattern)


def full_name(pattern: str, env: Mapping[str, str], step: str = "batch") -> str:
    return os.devnull if pattern == "none" else str(Path(file_name(pattern, env, step)).absolute())


def output_patterns(settings: StepSettings, *, is_of_array: bool) -> tuple[str, str]:
    output = settings.get("output", "slurm-%A_%a.out" if is_of_array else "slurm-%j.out")
    return output, settings.get("error", output)


def is_truncated(pattern: str, env: Mapping[str, str], *, appends: bool) -> bool:
    """Whether an attempt empties its file, as in Slurm. A retry spares one that its array's jobs share."""
    return not appends and not ("SLURM_RESTART_COUNT" in env and is_shared(pattern, env))


def is_shared(pattern: str, env: Mapping[str, str]) -> bool:
    """Whether other jobs of an array write to the same file."""
    if env.get("SLURM_ARRAY_TASK_COUNT", "1") == "1":
        return False
    # `%b` is the same for every tenth index.
    sibling = {"SLURM_JOB_ID": "", "SLURM_ARRAY_TASK_ID": f"1{env['SLURM_ARRAY_TASK_ID']}"}
    return file_name(pattern, env) == file_name(pattern, {**env, **sibling})


def open_output(name: str, *, truncates: bool) -> int:
    """Open an output file so that every write goes to its end, since an array's jobs may share one."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if truncates else 0), 0o666)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            # A launcher of MPI hands `srun` such a pipe.
            select.select([], [descriptor], [])
