"""`scontrol requeue`, of the job that calls it, and `scontrol show hostnames`."""

import os
import signal

from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.engine.errors import InputError


def main(words: list[str]) -> None:
    match words:
        case ["requeue", job]:
            if our_id(job) != os.environ.get("MULLIGAN_JOB_ID"):
                raise InputError("requeue: a job can requeue only itself. See `mulligan retry` for others.")
            # The job is stopped as soon as the file exists. Its caller must still see this command succeed.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            StepFolder().requeue.touch()
        case ["show", "hostname" | "hostnames", *listed] if len(listed) <= 1 and "[" not in "".join(listed):
            print("\n".join((listed[0] if listed else os.environ.get("SLURM_JOB_NODELIST", "")).split(",")))
        case _:
            known = "It knows `requeue JOB` and `show hostnames`."
            raise InputError(f"{' '.join(words[:2]) or 'no command'}: Mulligan does not know this. {known}")
