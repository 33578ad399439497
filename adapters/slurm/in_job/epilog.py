"""Runs after a script was stopped: it says why in its error file, and gives a wrapper's exit code for it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from mulligan.adapters.slurm.in_job.file_patterns import open_output, write_all
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import ExitFile
from mulligan.adapters.slurm.times import stamp

# People and programs search for Slurm's words.
_DUE_TO = {
    "timeout": " DUE TO TIME LIMIT",
    "requeued": " DUE TO JOB REQUEUE",
    "drained": " DUE TO JOB REQUEUE",
    "reclaimed": " DUE TO PREEMPTION",
    "evicted": " DUE TO ITS NODE'S LACK OF MEMORY",
    "abandoned": " DUE TO THE END OF ANOTHER OF ITS NODES",
}


def code_in(exit_file: ExitFile) -> int | None:
    """Return the exit code that this job has written to the file, if it has."""
    with suppress(OSError, ValueError):
        if (file := Path(exit_file["path"])).stat().st_ctime_ns != exit_file["stale"]:
            return int(file.read_text())
    return None


def main(words: list[str]) -> None:
    ending, is_last = words
    allocation = StepFolder().allocation()
    job, host = allocation["env"]["SLURM_JOB_ID"], allocation["env"]["SLURMD_NODENAME"]
    if (exit_file := allocation["settings"].get("exit_file")) and is_last and code_in(exit_file) is None:
        (draft := Path(f"{exit_file['path']}.draft")).write_text(
            str(128 + (signal.SIGKILL if ending == "oom" else signal.SIGTERM))
        )
        draft.replace(exit_file["path"])
    if ending == "oom":
        said = f"Detected 1 oom-kill event(s) in StepId={job}.batch. The job ran out of memory on {host}."
    elif ending == "evicted" or not allocation["rank"]:
        said = f"*** JOB {job} ON {host} CANCELLED AT {stamp(time.time())}{_DUE_TO.get(ending, '')} ***"
    else:
        return
    write_all(open_output(allocation["error"], truncates=False), os.fsencode(f"slurmstepd: error: {said}\n"))
