"""`mulligan slurm`."""

import os
import shlex
from pathlib import Path

from mulligan.activities.node.dirs import mulligan_home
from mulligan.adapters.slurm.shims import ALL_COMMANDS, POLICY_VARIABLE, write_shims
from mulligan.cli.render.terminal import say, tell
from mulligan.engine.errors import InputError


def slurm(folder: Path, retry_policy: str | None, pool: str) -> None:
    folder = folder.absolute()
    if os.pathsep in str(folder):
        raise InputError(
            f"{folder}: PATH cannot hold a folder with `{os.pathsep}` in its name. Give another."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder.")
    defaults = {"MULLIGAN_HOME": str(mulligan_home()), "MULLIGAN_POOL": pool}
    write_shims(folder, ALL_COMMANDS, defaults | ({POLICY_VARIABLE: retry_policy} if retry_policy else {}))
    tell(f"Wrote {', '.join(ALL_COMMANDS)}. To use them in this shell:")
    say(f'export PATH={shlex.quote(str(folder))}:"$PATH"')
