"""How a command inside a job reaches the pool as that job's owner.

No key travels with a job. A job of its agent's own user signs with the agent's, and any other with the one
that its owner keeps: where they submitted with it, or else in their own home on that node.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.files.attempt_dir import read_json
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.shims import POLICY_VARIABLE, START_WINDOW_VARIABLE
from mulligan.engine.errors import is_text

_KEYS = ("MULLIGAN_KEY_FILE", "MULLIGAN_ACCESS_FILE")
_PLAIN = (POLICY_VARIABLE, START_WINDOW_VARIABLE, "MULLIGAN_CODEC")


def _names_a_file(name: str) -> bool:
    return name.endswith(("_FILE", "_PATH", "_HOME"))


def settings_to_send(environ: Mapping[str, str], *, with_credentials: bool) -> dict[str, str]:
    """Return the variables by which this process reaches its pool, with full paths."""
    settings = {"MULLIGAN_HOME": str(mulligan_home())}
    for name, value in environ.items():
        if value and _names_a_file(name) and (name in _KEYS or name.startswith("TEMPORAL_")):
            settings[name] = str(Path(value).expanduser().absolute())
        elif name in _PLAIN or (with_credentials and name.startswith("TEMPORAL_")):
            settings[name] = value
    return {name: value for name, value in settings.items() if is_text(name + value)}


def adopt_settings_of_job() -> None:
    """Inside a job, set the variables that lead to its pool, unless the job has itself chosen another."""
    if not (file := os.environ.get("MULLIGAN_NODE_CLIENT")):
        return
    folder = StepFolder()
    sent = folder.allocation()["settings"].get("client", {}) if folder.is_of_a_script else {}
    has_own_home = sent and os.environ.get("MULLIGAN_HOME", sent["MULLIGAN_HOME"]) != sent["MULLIGAN_HOME"]
    if has_own_home or os.environ.keys() & {"TEMPORAL_ADDRESS", "MULLIGAN_ACCESS_FILE"}:
        return
    of_node: dict[str, str] = read_json(Path(file)) or {}
    usable = {
        name: value for name, value in sent.items() if not _names_a_file(name) or os.access(value, os.R_OK)
    }
    # The submitter's name for the server, such as localhost, may not hold here.
    usable.pop("TEMPORAL_ADDRESS", None)
    if of_node.keys() & {*_KEYS, "MULLIGAN_HOME"}:
        usable = {name: value for name, value in usable.items() if name not in _KEYS}
    for name, value in (usable | of_node).items():
        os.environ.setdefault(name, value)
