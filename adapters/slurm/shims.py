"""Writes the small scripts that stand for Slurm's commands."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from mulligan.engine.errors import InputError

COMMANDS = (
    *("sbatch", "salloc", "srun", "squeue", "scancel", "scontrol"),
    *("sacct", "sacctmgr", "sstat", "sinfo", "seff"),
)
POLICY_VARIABLE = "MULLIGAN_SBATCH_RETRY_POLICY"
START_WINDOW_VARIABLE = "MULLIGAN_SBATCH_START_WINDOW"
# Set by a caller that must reach a real Slurm, in case a script of the user's leads to a shim.
REAL_ONLY_VARIABLE = "MULLIGAN_WANTS_REAL_SLURM"
_MARK = "# Written by `mulligan slurm`."
# No shell stands in between: dash would drop exported functions, and bash would run BASH_ENV.
_SHIM = """\
#!/usr/bin/env -S {python} -I
{mark}
import os, sys
os.environ.update((name, os.environ.get(name) or value) for name, value in {defaults!a}.items())
from mulligan.adapters.slurm.dispatch import run
run({command!a}, sys.argv[1:])
"""


def write_shims(folder: Path, defaults: Mapping[str, str]) -> None:
    """Write the shims, which give a command each variable in `defaults` that its caller lacks."""
    files = [folder / command for command in COMMANDS]
    for file in files:
        if file.is_symlink() or (file.exists() and not is_shim(file)):
            raise InputError(f"{file} is another program, and nothing was written. Give a folder of its own.")
    folder.mkdir(parents=True, exist_ok=True)
    python = shlex.quote(sys.executable)
    for file in files:
        file.write_text(_SHIM.format(python=python, mark=_MARK, defaults=dict(defaults), command=file.name))
        file.chmod(0o755)


def is_shim(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(4096).split(b"\n")[1:2] == [_MARK.encode()]
