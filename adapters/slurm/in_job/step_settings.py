"""What a script's options leave to be done on the node. Stored jobs hold it, so a field here is permanent."""

from typing import NotRequired, TypedDict

# Set beside a script when the variables are its caller's, so that `--export` of the job does not apply.
AS_CALLER_VARIABLE = "MULLIGAN_SLURM_AS_CALLER"
SETTINGS_VARIABLE = "MULLIGAN_SBATCH"
# This line stands before the script's own. `env` takes the interpreter from the job's variables.
FIRST_LINE = "#!/usr/bin/env -S ${MULLIGAN_PYTHON} -I -m mulligan.adapters.slurm batch_step\n"
# Python's arguments before a command that is to have the variables of a script that runs.
AS_IN_THE_SCRIPT = ("-I", "-m", "mulligan.adapters.slurm", "beside_script")


class TimeSignal(TypedDict):
    name: str
    seconds_early: int
    # Otherwise it is for the commands that `srun` started.
    is_for_script: bool


class ExitFile(TypedDict):
    """Where a workflow manager's wrapper writes its exit code, which the manager takes for the end."""

    path: str
    # The change time, in nanoseconds, of a file that was there before the job.
    stale: int | None


class StepSettings(TypedDict):
    interpreter: list[str]
    arguments: NotRequired[list[str]]
    # Patterns of file names.
    input: NotRequired[str]
    output: NotRequired[str]
    error: NotRequired[str]
    appends: NotRequired[bool]
    # The variables that were sent. Any other is its node's, and stays away.
    only_exports: NotRequired[list[str]]
    exports_all: NotRequired[bool]
    signal: NotRequired[TimeSignal]
    # The full path of the script as it was submitted.
    script: NotRequired[str]
    comment: NotRequired[str]
    submitted_at: NotRequired[float]
    exit_file: NotRequired[ExitFile]
    # `salloc` or `srun`. The arguments are then the command, and its streams are its submitter's.
    interactive: NotRequired[str]
    # The secret by which the nodes of a job know each other.
    gang_key: NotRequired[str]
    # The variables by which its submitter reached the pool, for the commands that the job calls.
    client: NotRequired[dict[str, str]]
