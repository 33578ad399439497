"""Holds back the file in which a wrapper of Nextflow or Cromwell tells of its end, until that is the last.

The wrapper runs from a copy that writes only a draft. One inside a container may write the file itself.
"""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from mulligan.adapters.slurm.in_job.step_settings import ExitFile

_NEXTFLOWS_WRITE = re.compile(rb"""(>[^\n>;]*(?<=[/>"' ])\.exitcode)(?![\w.])""")
_CROMWELLS_MOVE = re.compile(rb"""^ *mv [^\n;&|]*rc\.tmp["']? [^\n;&|]*rc["']? *$""", re.MULTILINE)


def _draft_of(exit_file: ExitFile) -> Path:
    return Path(f"{exit_file['path']}.tmp")


def told_code(exit_file: ExitFile) -> int | None:
    """Return the exit code that this job has told its manager, if it has."""
    with suppress(OSError, ValueError):
        if (file := Path(exit_file["path"])).stat().st_ctime_ns != exit_file["stale"]:
            return int(file.read_text())
    return None


def holding_back(script: bytes, exit_file: ExitFile, copy: Path) -> bytes:
    """Return the script as it is to run. If it only calls Cromwell's wrapper, that goes to `copy`."""
    _draft_of(exit_file).unlink(missing_ok=True)
    if (file := Path(exit_file["path"])).name != "rc":
        return _NEXTFLOWS_WRITE.sub(rb"\1.tmp", script)
    call = re.compile(
        rb"^((?:/[\w/]*/)?bash +)" + re.escape(bytes(file.with_name("script"))) + rb" *$", re.MULTILINE
    )
    if call.search(script):
        copy.write_bytes(_CROMWELLS_MOVE.sub(b":", file.with_name("script").read_bytes()))
    script = call.sub(lambda found: found[1] + os.fsencode(shlex.quote(str(copy))), script)
    return _CROMWELLS_MOVE.sub(b":", script)


def tell(exit_file: ExitFile, code: int, *, is_its_own: bool) -> None:
    """Tell of the job's end: with the wrapper's code if it ended by itself and gave one, else with ours."""
    if told_code(exit_file) is None:
        draft = _draft_of(exit_file)
        if not (is_its_own and draft.exists() and draft.stat().st_size):
            draft.write_text(str(code))
        draft.replace(exit_file["path"])
