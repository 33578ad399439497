"""What a script's options leave to be done on the node. Stored jobs hold it, so a field here is permanent."""

from typing import NotRequired, TypedDict

SETTINGS_VARIABLE = "MULLIGAN_SBATCH"
# This line stands before the script's own. `env` takes the interpreter from the job's variables.
FIRST_LINE = "#!/usr/bin/env -S ${MULLIGAN_PYTHON} -I -m mulligan.adapters.slurm batch_step\n"


class TimeSignal(TypedDict):
    name: str
    seconds_early: int
    # Otherwise it is for the commands that `srun` started.
    is_for_script: bool


class StepSettings(TypedDict):
    interpreter: list[str]
    arguments: NotRequired[list[str]]
    # Patterns of file names.
    input: NotRequired[str]
    output: NotRequired[str]
    error: NotRequired[str]
    appends: NotRequired[bool]
    # The variables that `--export` named, unless it also said ALL.
    only_exports: NotRequired[list[str]]
    signal: NotRequired[TimeSignal]
