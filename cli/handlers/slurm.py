"""`mulligan slurm`."""

import os
import shlex
from pathlib import Path

from mulligan.activities.node.dirs import mulligan_home
from mulligan.adapters.slurm.shims import COMMANDS, POLICY_VARIABLE, START_WINDOW_VARIABLE, write_shims
from mulligan.cli.render.terminal import say, tell
from mulligan.engine.documents.python_job import start_window_from
from mulligan.engine.errors import InputError


def slurm(folder: Path, retry_policy: str | None, start_window: str | None, pool: str) -> None:
    start_window_from("--start-window", start_window)
    folder = folder.absolute()
    if os.pathsep in str(folder):
        raise InputError(
            f"{folder}: PATH cannot hold a folder with `{os.pathsep}` in its name. Give another."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder.")
    defaults = {"MULLIGAN_HOME": str(mulligan_home()), "MULLIGAN_POOL": pool}
    settings = {POLICY_VARIABLE: retry_policy, START_WINDOW_VARIABLE: start_window}
    write_shims(folder, defaults | {name: value for name, value in settings.items() if value})
    tell(f"Wrote {', '.join(COMMANDS)}. To use them in this shell:")
    say(f'export PATH={shlex.quote(str(folder))}:"$PATH"')
