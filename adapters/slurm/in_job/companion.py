"""The process beside a script: it copies its output to the log, and sends the signal of `--signal`."""

import os
import signal
import time
from contextlib import suppress

from mulligan.activities.node.files.attempt_dir import WARNING_SIGNAL
from mulligan.adapters.slurm.in_job.gang import Gang
from mulligan.adapters.slurm.in_job.script_output import ScriptOutput, copy_until_the_end
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.tasks import copy_out_of_the_way

_OUTLASTED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# Each of a job's nodes hears of one end, and tells the others.
_SAME_WARNING_SECONDS = 10.0


def start_companion(outputs: list[ScriptOutput], gang: Gang, folder: StepFolder) -> int:
    """Start the companion, and return its pid. It is no child, lest the script await it."""
    script, (hearing, telling), (lifeline, held) = os.getpid(), os.pipe(), os.pipe()
    if parent := os.fork():
        # The script and all that it starts hold this.
        os.set_inheritable(copy_out_of_the_way(held), True)
        os.close(telling)
        os.waitpid(parent, 0)
        return int(os.read(hearing, 32))
    try:
        if not os.fork():
            os.close(held)
            # What the script prints as it is stopped belongs in its log too. Tasks must not inherit SIG_IGN.
            for number in _OUTLASTED:
                signal.signal(number, lambda *_: None)
            pass_on_warnings(gang, folder, script)
            gang.serve()
            os.write(telling, str(os.getpid()).encode())
            copy_until_the_end(outputs, script, lifeline)
    finally:
        os._exit(0)


def pass_on_warnings(gang: Gang, folder: StepFolder, script: int | None) -> None:
    """Turn the supervisor's warning into the job's own signal, on all its nodes."""
    if not (wanted := folder.allocation()["settings"].get("signal")):
        return
    warned_at = float("-inf")

    def warn_here() -> bool:
        nonlocal warned_at
        if time.monotonic() - warned_at < _SAME_WARNING_SECONDS:
            return False
        warned_at = time.monotonic()
        for pid in filter(None, [script]) if wanted["is_for_script"] else folder.task_pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[wanted["name"]])
        return True

    def warn_everywhere(*_: object) -> None:
        if warn_here():
            gang.warn_others()

    gang.on_warning = warn_here
    signal.signal(WARNING_SIGNAL, warn_everywhere)
