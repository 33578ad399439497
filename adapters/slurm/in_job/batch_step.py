"""Becomes the script, with Slurm's variables and output files.

A companion process copies the script's output to those files and to the job's log. So the script is the
job's own command, and its exit code and signals need no passing on.
"""

import json
import os
import re
import shlex
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from mulligan.adapters.slurm.in_job.companion import Copy, start_companion
from mulligan.adapters.slurm.in_job.file_patterns import file_name, is_truncated, open_output
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.job_ids import own_number
from mulligan.adapters.slurm.shims import IN_JOB_COMMANDS, write_shims

# The full paths of the script's two files.
OUTPUT_VARIABLE, ERROR_VARIABLE = "MULLIGAN_SBATCH_OUTPUT", "MULLIGAN_SBATCH_ERROR"
SCRIPT_PID_VARIABLE = "MULLIGAN_SBATCH_PID"
_SHELL = re.compile(r"[/ ](ba|da|k|z)?sh( |$)")
# What a login would give, and what Mulligan did.
_ALWAYS_KEPT = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "CUDA_VISIBLE_DEVICES")


def script_environment(env: Mapping[str, str], settings: StepSettings) -> dict[str, str]:
    only = settings.get("only_exports")
    kept = {
        name: value
        for name, value in env.items()
        if only is None or name in (*only, *_ALWAYS_KEPT) or name.startswith(("SLURM_", "MULLIGAN_"))
    }
    del kept[SETTINGS_VARIABLE]
    if "PYTHONPATH" in env:
        # Its first folder is the node's, by which Python's prints come at once.
        kept.setdefault("PYTHONPATH", env["PYTHONPATH"].partition(":")[0])
    return kept | {name: str(value) for name, value in _of_this_attempt(env).items()}


def _of_this_attempt(env: Mapping[str, str]) -> dict[str, object]:
    job, node, now = env["MULLIGAN_JOB_ID"], env["MULLIGAN_NODE"], int(time.time())
    mebibytes = int(env["MULLIGAN_MEMORY_BYTES"]) >> 20
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), own_number(job)),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME"), node),
        "SLURM_JOB_START_TIME": now,
        "SLURM_MEM_PER_NODE": mebibytes,
    }
    for share, among in (
        ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"),
        ("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"),
    ):
        if share in env:
            variables[share] = mebibytes // int(env[among])
    if index := env.get("MULLIGAN_INDEX"):
        variables |= {"SLURM_ARRAY_JOB_ID": job.partition(".")[0], "SLURM_ARRAY_TASK_ID": index}
    if restarts := int(env["MULLIGAN_RESTARTS"]):
        variables["SLURM_RESTART_COUNT"] = restarts
    if limit := env.get("MULLIGAN_TIME_LIMIT_SECONDS"):
        variables["SLURM_JOB_END_TIME"] = now + int(limit)
    if gpus := env.get("CUDA_VISIBLE_DEVICES"):
        variables["SLURM_JOB_GPUS"] = gpus
    return variables


def main(words: list[str]) -> None:
    settings: StepSettings = json.loads(os.environ[SETTINGS_VARIABLE])
    folder, env = StepFolder(), script_environment(os.environ, settings)
    script = Path(words[0]).read_bytes().partition(b"\n")[2]
    if _SHELL.search(" ".join(settings["interpreter"])):
        # A login shell resets PATH. This takes the place of the `#!`, so every line keeps its number.
        script = (
            os.fsencode(f'PATH={shlex.quote(str(folder.commands))}:"$PATH"\n') + script.partition(b"\n")[2]
        )
    folder.script.write_bytes(script)
    env[SCRIPT_PID_VARIABLE] = str(os.getpid())
    write_shims(folder.commands, IN_JOB_COMMANDS, {})
    env["PATH"] = f"{folder.commands}:{env.get('PATH', os.defpath)}"
    default = "slurm-%A_%a.out" if "SLURM_ARRAY_TASK_ID" in env else "slurm-%j.out"
    patterns = settings.get("output", default), settings.get("error", settings.get("output", default))
    output, error = env[OUTPUT_VARIABLE], env[ERROR_VARIABLE] = [full_name(each, env) for each in patterns]
    truncated = {
        full_name(each, env)
        for each in patterns
        if is_truncated(each, env, appends=settings.get("appends", False))
    }
    # One file takes one pipe, which keeps the two streams in order. The log has it as standard error, where
    # a failure's cause is looked for.
    copies = {
        name: Copy(*os.pipe(), name, open_output(name, truncates=name in truncated), log)
        for name, log in {output: 1, error: 2}.items()
    }
    if "input" in settings:
        os.dup2(os.open(full_name(settings["input"], env), os.O_RDONLY), 0)
    start_companion(list(copies.values()), settings.get("signal"), folder)
    os.dup2(copies[output].writing_end, 1)
    os.dup2(copies[error].writing_end, 2)
    become([*settings["interpreter"], str(folder.script), *settings.get("arguments", ())], env)


def full_name(pattern: str, env: dict[str, str], step: str = "batch") -> str:
    return os.devnull if pattern == "none" else str(Path(file_name(pattern, env, step)).absolute())


def become(command: list[str], env: dict[str, str]) -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        os.write(2, os.fsencode(f"{command[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
