"""`srun` outside a job: it runs its step in a new job, or with `--jobid` in one that runs."""

import os
from pathlib import Path

from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.interactive_job import become_mulligan, run_interactive
from mulligan.adapters.slurm.commands.job_rows import Rows
from mulligan.adapters.slurm.in_job import srun as in_job
from mulligan.adapters.slurm.in_job.srun_flags import SRUN_FLAGS, read_srun
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.adapters.slurm.script import option_table
from mulligan.client import InputError

# `sbatch` has these too. Here they are the step's alone, or the job's alone.
_OF_THE_STEP = {"chdir", "error", "export", "input", "open-mode", "output", "wait"}
_OF_THE_JOB = {"exclude", "exclusive", "nodelist", "time"}


def main(words: list[str]) -> None:
    given, command = read_srun(words, os.environ)
    if given.get("mpi") == "list":
        in_job.main(words)
        return
    if not command:
        raise InputError("No command given to execute.")
    flags = SRUN_FLAGS.read(words)[0]
    if written := given.get("jobid") or os.environ.get("SLURM_JOB_ID"):
        [job] = Rows(connect()).resolved([our_id(written)])
        become_mulligan("shell", "--as-caller", job, "--", *_step(flags, {"jobid"}, command))
    known = {*option_table.READ, *option_table.IGNORED, *option_table.REFUSED, "immediate"} - _OF_THE_STEP
    of_job = [each for each in flags if each[0] in known]
    run_interactive("srun", of_job, Path(command[0]).name, _step(flags, _OF_THE_JOB, command))


def _step(flags: list[tuple[str, str]], left_out: set[str], command: list[str]) -> list[str]:
    kept = (f"--{name}={value}" if value else f"--{name}" for name, value in flags if name not in left_out)
    return ["srun", *kept, "--", *command]
