"""The process beside a script: it copies its output, and sends the signal that `--signal` asks for."""

import os
import select
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from mulligan.activities.node.files.attempt_dir import WARNING_SIGNAL
from mulligan.adapters.slurm.in_job.file_patterns import write_all
from mulligan.adapters.slurm.in_job.gang import Gang
from mulligan.adapters.slurm.in_job.step_folder import StepFolder, is_in_this_job

_OUTLASTED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_LONGEST_LOOK = 0.2
# Each of a job's nodes hears of one end, and tells the others.
_SAME_WARNING_SECONDS = 10.0


class Copy(NamedTuple):
    reading_end: int
    writing_end: int
    file_name: str
    file: int
    log: int


def start_companion(copies: list[Copy], gang: Gang, folder: StepFolder) -> int:
    """Start the companion, and return its pid. It is no child, lest the script await it."""
    script, (hearing, telling) = os.getpid(), os.pipe()
    if parent := os.fork():
        os.close(telling)
        os.waitpid(parent, 0)
        return int(os.read(hearing, 32))
    try:
        if not os.fork():
            # What the script prints as it is stopped belongs in its file too. Tasks must not inherit SIG_IGN.
            for number in _OUTLASTED:
                signal.signal(number, lambda *_: None)
            has_warnings = pass_on_warnings(gang, folder, script)
            gang.serve()
            os.write(telling, str(os.getpid()).encode())
            _copy_all(copies)
            # A script may have sent its output elsewhere.
            pause = 0.002
            while (has_warnings or len(gang.members) > 1) and is_in_this_job(script):
                time.sleep(pause := min(2 * pause, _LONGEST_LOOK))
    finally:
        os._exit(0)


def pass_on_warnings(gang: Gang, folder: StepFolder, script: int | None) -> bool:
    """Turn the supervisor's warning into the job's own signal, on all its nodes. Say if it has one."""
    if not (wanted := folder.allocation()["settings"].get("signal")):
        return False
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
    return True


def _copy_all(copies: list[Copy]) -> None:
    open_pipes = {each.reading_end: each for each in copies}
    for each in copies:
        os.close(each.writing_end)
    while open_pipes:
        for pipe in select.select(list(open_pipes), [], [])[0]:
            if not _copy(open_pipes[pipe]):
                os.close(open_pipes.pop(pipe).reading_end)


def _copy(copy: Copy) -> bool:
    """Copy some output. Return False at its end, or if the file fails, which fails the script's writes."""
    data = os.read(copy.reading_end, 1 << 16)
    try:
        write_all(copy.file, data)
    except OSError as error:
        write_all(2, os.fsencode(f"mulligan: error: cannot write {copy.file_name}: {error.strerror}\n"))
        return False
    write_all(copy.log, data)
    return bool(data)
