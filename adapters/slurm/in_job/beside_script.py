"""Becomes a command of `mulligan shell`, with the variables and the commands that the job's script has."""

import json
import os
import time

from mulligan.adapters.slurm.in_job.batch_step import as_the_script_has, become
from mulligan.adapters.slurm.in_job.script_variables import script_environment
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import AS_CALLER_VARIABLE, SETTINGS_VARIABLE
from mulligan.engine.errors import InputError

_START_SECONDS, _TICK = 10.0, 0.05


def main(words: list[str]) -> None:
    folder, give_up = StepFolder(), time.monotonic() + _START_SECONDS
    while not (folder.commands / "srun").exists():
        if time.monotonic() > give_up:
            raise InputError("the job's script has not begun, since its nodes have yet to meet. Try again.")
        time.sleep(_TICK)
    allocation = folder.allocation()
    hosts = [each["host"] for each in allocation["members"]]
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    if is_as_caller := os.environ.pop(AS_CALLER_VARIABLE, None):
        settings["only_exports"] = list(os.environ)
    env = as_the_script_has(script_environment(os.environ, settings, hosts) | allocation["env"], folder)
    if is_as_caller:
        env.pop("SLURM_EXPORT_ENV", None)
    if os.isatty(0) and "TERM" in os.environ:
        env["TERM"] = os.environ["TERM"]
    # The script's steps may hold all of the job's cpus.
    become(words, env | {"SLURM_OVERLAP": "1"})
