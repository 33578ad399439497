"""The files that a script's attempt shares with its `srun` and `scontrol`."""

import os
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import REQUEUE_FILE
from mulligan.engine.errors import InputError


class StepFolder:
    """The folder of the attempt's result, which the job may write to and its node removes."""

    def __init__(self) -> None:
        if not (result := os.environ.get("MULLIGAN_RESULT_FILE")):
            raise InputError("this works only inside a job. Use `sbatch`, or `mulligan run -- COMMAND`.")
        folder = Path(result).parent
        self.script = folder / "slurm_script"
        self.commands = folder / "bin"
        # The pid of each command that `srun` started, a line for each.
        self.steps = folder / "steps"
        self.requeue = folder / REQUEUE_FILE

    def task_lock(self, task: int) -> Path:
        return self.steps.with_name(f"task-{task}")

    def add_step(self, pid: int) -> int:
        """Record a step's process, and return the step's number."""
        with self.steps.open("a") as steps:
            steps.write(f"{pid}\n")
        return self.step_pids().index(pid)

    def step_pids(self) -> list[int]:
        return [int(line) for line in self.steps.read_text().split()] if self.steps.exists() else []
