"""`srun` inside a job: it runs one task, in place."""

import os

from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.in_job.batch_step import ERROR_VARIABLE, OUTPUT_VARIABLE, become, full_name
from mulligan.adapters.slurm.in_job.file_patterns import open_output
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.engine.errors import InputError

_FLAGS = Flags(
    "output/o= error/e= ntasks/n= nodes/N= cpus-per-task/c= cpu-bind= unbuffered/u kill-on-bad-exit/K?"
)
ONE_TASK_ONLY = (
    "Mulligan's `srun` starts one task, and no MPI. On one node, `mpirun` or `torchrun` can start more."
)


def main(words: list[str]) -> None:
    flags, command = _FLAGS.read(words)
    given, env, folder = dict(flags), dict(os.environ), StepFolder()
    if not command:
        raise InputError("give a command.")
    for flag, count in (("ntasks", env.get("SLURM_NTASKS", "1")), ("nodes", "1")):
        if (count := given.get(flag, count)) != "1":
            raise InputError(f"--{flag}={count}: {ONE_TASK_ONLY}")
    step = str(folder.add_step(os.getpid()))
    env |= {"SLURM_STEP_ID": step, "SLURM_STEPID": step, "SLURM_NTASKS": "1", "SLURM_NPROCS": "1"}
    if cpus := given.get("cpus-per-task"):
        env["SLURM_CPUS_PER_TASK"] = cpus
    # What goes to one of the script's own files keeps to its pipe, and so reaches the log.
    opened = {env.get(ERROR_VARIABLE): os.dup(2), env.get(OUTPUT_VARIABLE): os.dup(1)}
    for stream, pattern in ((1, given.get("output")), (2, given.get("error", given.get("output")))):
        if pattern:
            if (name := full_name(pattern, env, step)) not in opened:
                appends = "SLURM_RESTART_COUNT" in env or env.get("SLURM_OPEN_MODE") == "a"
                opened[name] = open_output(name, truncates=not appends)
            os.dup2(opened[name], stream)
    become(command, env)
