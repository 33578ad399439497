"""`srun` inside a job: it runs one task, in place."""

import fcntl
import os
import signal
import sys
import time
from contextlib import suppress

from mulligan.adapters.slurm.in_job.batch_step import (
    ERROR_VARIABLE,
    OUTPUT_VARIABLE,
    SCRIPT_PID_VARIABLE,
    become,
    full_name,
)
from mulligan.adapters.slurm.in_job.companion import is_in_this_job
from mulligan.adapters.slurm.in_job.file_patterns import is_truncated, open_output
from mulligan.adapters.slurm.in_job.srun_flags import read_srun
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.engine.errors import InputError
from mulligan.engine.spec.thread_counts import narrowed_to

_LOOK_INTERVAL = 0.1


def main(words: list[str]) -> None:
    env = dict(os.environ)
    try:
        given, command = read_srun(words, tasks := env.get("SLURM_NTASKS", "1"))
    except InputError as error:
        if not (script := env.get(SCRIPT_PID_VARIABLE)) or not is_in_this_job(int(script)):
            raise
        # Slurm would have run the command. A script that went on without it might look like a success.
        print(f"srun: error: {error}", file=sys.stderr, flush=True)
        os.kill(int(script), signal.SIGKILL)
        sys.exit(1)
    folder = StepFolder()
    if not command:
        raise InputError("give a command.")
    if int(tasks) > 1 and "overlap" not in given:
        _hold_a_task(folder, int(tasks))
    step = str(folder.add_step(os.getpid()))
    env |= {"SLURM_STEP_ID": step, "SLURM_STEPID": step, "SLURM_NTASKS": "1", "SLURM_NPROCS": "1"}
    if cpus := given.get("cpus-per-task"):
        env["SLURM_CPUS_PER_TASK"] = cpus
    if cpus or int(tasks) > 1:
        env |= narrowed_to(env.get("SLURM_CPUS_PER_TASK", "1"), env)
    # What goes to one of the script's own files keeps to its pipe, and so reaches the log.
    opened = {env.get(ERROR_VARIABLE): os.dup(2), env.get(OUTPUT_VARIABLE): os.dup(1)}
    appends = given.get("open-mode", env.get("SLURM_OPEN_MODE", "")).lower().startswith("a")
    for stream, pattern in ((1, given.get("output")), (2, given.get("error", given.get("output")))):
        if pattern:
            if (name := full_name(pattern, env, step)) not in opened:
                opened[name] = open_output(name, truncates=is_truncated(pattern, env, appends=appends))
            os.dup2(opened[name], stream)
    become(command, env)


def _hold_a_task(folder: StepFolder, tasks: int) -> None:
    """Wait until one of the job's tasks is free, as in Slurm, and lock it. The command inherits the lock."""
    while True:
        for task in range(tasks):
            lock = os.open(folder.task_lock(task), os.O_WRONLY | os.O_CREAT, 0o600)
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.set_inheritable(lock, True)
                return
            os.close(lock)
        time.sleep(_LOOK_INTERVAL)
