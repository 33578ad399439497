"""Knows the wrappers of Nextflow and Cromwell, by the files in which they tell of a task's end."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from mulligan.adapters.slurm.in_job.step_settings import ExitFile
from mulligan.engine.spec.default_template import nextflow_process

_NEXTFLOWS = re.compile(r""">[ ]*((?:\\.|[^\s$`'"])*\.exitcode|"[^$`"\n]*\.exitcode")""")
_PATH_OF_A_SCRIPT = re.compile(r"""(?<![^\s'"])(?:[^\s'"]*/)?script(?![^\s'";])""")
_MOST_SCRIPTS, _MOST_SCRIPT_BYTES = 10, 16 << 20


def exit_file_of(file: Path, name: str, text: str, working_dir: Path) -> ExitFile | None:
    # Any other script may keep such a file for its own use.
    is_nextflows = file.name == ".command.run" or nextflow_process(name)
    if not (path := (_nextflows if is_nextflows else _cromwells)(file, text, working_dir)):
        return None
    return ExitFile(path=str(path), stale=path.stat().st_ctime_ns if path.exists() else None)


def _nextflows(file: Path, text: str, working_dir: Path) -> Path | None:
    if ".exitcode" not in text:
        return None
    for written in _NEXTFLOWS.findall(text):
        if (path := working_dir / shlex.split(written)[0]).name == ".exitcode":
            return path
    return file.with_name(".exitcode") if file.name == ".command.run" else None


def _cromwells(file: Path, text: str, working_dir: Path) -> Path | None:
    """Find `script`, which is submitted, or wrapped, or run in a container under another path."""
    named = (working_dir / each for each in _PATH_OF_A_SCRIPT.findall(text)[:_MOST_SCRIPTS])
    for script in (file, *named, working_dir / "execution/script"):
        with suppress(OSError):
            if script.name == "script" and script.is_file():
                with script.open("rb") as content:
                    if b"rc.tmp" in content.read(_MOST_SCRIPT_BYTES):
                        return script.with_name("rc")
    return None
