"""The files that a script's attempt shares with its `srun` and `scontrol`, on each of its nodes."""

import json
import os
from pathlib import Path
from typing import TypedDict

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json
from mulligan.adapters.slurm.in_job.step_settings import StepSettings
from mulligan.engine.errors import InputError


class Member(TypedDict):
    """One of a job's nodes."""

    host: str
    address: str
    port: int


class ScriptAttempt(TypedDict):
    settings: StepSettings
    members: list[Member]
    rank: int
    # The script's variables of Slurm and Mulligan, which it may have removed before it calls `srun`.
    env: dict[str, str]
    working_dir: str
    output: str
    error: str


class StepFolder:
    """The folder of the attempt's result, which the job may write to and its node removes."""

    def __init__(self) -> None:
        folder = Path(os.environ.get("MULLIGAN_RESULT_FILE") or os.devnull).parent
        self.attempt = AttemptDir(folder.parent)
        self.script = folder / "slurm_script"
        self.commands = folder / "bin"
        # What each step that runs holds.
        self.steps = folder / "steps.json"
        # The pid of each task that was started on this node, a line for each.
        self.tasks = folder / "tasks"
        self._allocation = folder / "allocation.json"

    @property
    def is_of_a_script(self) -> bool:
        return self._allocation.exists()

    def allocation(self) -> ScriptAttempt:
        found: ScriptAttempt | None = read_json(self._allocation)
        if not found:
            raise InputError("this works only inside a script. Use `sbatch`, or `mulligan run -- COMMAND`.")
        return found

    def keep(self, allocation: ScriptAttempt) -> None:
        self._allocation.touch(0o600)
        self._allocation.write_text(json.dumps(allocation))

    def add_task(self, pid: int) -> None:
        with self.tasks.open("a") as tasks:
            tasks.write(f"{pid}\n")

    def task_pids(self) -> list[int]:
        pids = map(int, self.tasks.read_text().split()) if self.tasks.exists() else ()
        return list(filter(is_in_this_job, dict.fromkeys(pids)))


def is_in_this_job(pid: int) -> bool:
    """Whether a pid is still of this job. It may have gone to another process since."""
    try:
        if os.getsid(pid) == os.getsid(0):
            return True
        # What has a terminal of its own has a session of its own.
        mark = os.fsencode(f"MULLIGAN_RESULT_FILE={os.environ.get('MULLIGAN_RESULT_FILE')}")
        return mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
