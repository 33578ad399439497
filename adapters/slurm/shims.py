"""Writes the small scripts that stand for Slurm's commands."""

import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from mulligan.engine.errors import InputError

IN_JOB_COMMANDS = ("srun", "scontrol")
ALL_COMMANDS = ("sbatch", "squeue", "scancel", "sacct", *IN_JOB_COMMANDS)
POLICY_VARIABLE = "MULLIGAN_SBATCH_RETRY_POLICY"
START_WINDOW_VARIABLE = "MULLIGAN_SBATCH_START_WINDOW"
_START = "#!/bin/sh\n# Written by `mulligan slurm`.\n"


def write_shims(folder: Path, commands: Iterable[str], defaults: Mapping[str, str]) -> None:
    """Write the shims, which give a command each variable in `defaults` that its caller lacks."""
    files = [folder / command for command in commands]
    for file in files:
        if file.is_symlink() or (file.exists() and not _is_shim(file)):
            raise InputError(f"{file} is another program, and nothing was written. Give a folder of its own.")
    folder.mkdir(parents=True, exist_ok=True)
    exports = "".join(
        f'[ -n "${name}" ] || export {name}={shlex.quote(value)}\n' for name, value in defaults.items()
    )
    for file in files:
        run = shlex.join([sys.executable, "-I", "-m", "mulligan.adapters.slurm", file.name])
        file.write_text(f'{_START}{exports}exec {run} "$@"\n')
        file.chmod(0o755)


def _is_shim(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_START)) == _START.encode()
