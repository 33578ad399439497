"""Runs after a script: it says in its error file what stopped it, and tells a wrapper's last end."""

import os
import time

from mulligan.adapters.slurm.in_job.exit_files import tell
from mulligan.adapters.slurm.in_job.file_patterns import open_output, write_all
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.times import stamp

# People and programs search for Slurm's words.
_DUE_TO = {
    "timeout": " DUE TO TIME LIMIT",
    "requeued": " DUE TO JOB REQUEUE",
    "drained": " DUE TO JOB REQUEUE",
    "reclaimed": " DUE TO PREEMPTION",
    "evicted": " DUE TO ITS NODE'S LACK OF MEMORY",
    "disk": " DUE TO ITS DISK LIMIT",
    "disk-full": " DUE TO ITS NODE'S FULL DISK",
    "abandoned": " DUE TO THE END OF ANOTHER OF ITS NODES",
}


def main(words: list[str]) -> None:
    ending, code, is_last = words
    allocation = StepFolder().allocation()
    job, host = allocation["env"]["SLURM_JOB_ID"], allocation["env"]["SLURMD_NODENAME"]
    if (exit_file := allocation["settings"].get("exit_file")) and is_last:
        tell(exit_file, int(code), is_its_own=ending == "exited")
    if ending == "exited":
        return
    if ending == "oom":
        said = f"Detected 1 oom-kill event(s) in StepId={job}.batch. The job ran out of memory on {host}."
    elif ending in ("evicted", "disk", "disk-full") or not allocation["rank"]:
        said = f"*** JOB {job} ON {host} CANCELLED AT {stamp(time.time())}{_DUE_TO.get(ending, '')} ***"
    else:
        return
    write_all(open_output(allocation["error"], truncates=False), os.fsencode(f"slurmstepd: error: {said}\n"))
