"""The process beside a script: it copies its output, and sends the signal that `--signal` asks for."""

import os
import select
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import TimeSignal

# A signal that is due at the start would come before any handler. Slurm looks at its jobs this often.
_EARLIEST_SIGNAL = 30
# The longest wait, and the most that one turn counts for. A longer turn was a pause of the whole job.
_LONGEST_WAIT, _LONGEST_TURN = 0.5, 1.0


class Copy(NamedTuple):
    reading_end: int
    writing_end: int
    file_name: str
    file: int
    log: int


def start_companion(copies: list[Copy], time_signal: TimeSignal | None, folder: StepFolder) -> None:
    """Start the companion, which ends with the script's output. It is no child, lest the script await it."""
    script = os.getpid()
    if parent := os.fork():
        os.waitpid(parent, 0)
        return
    try:
        # What the script prints as it is stopped belongs in its file too.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
        if not os.fork():
            _accompany(script, copies, time_signal, folder)
    finally:
        os._exit(0)


def seconds_until_signal(limit: int, seconds_early: int) -> float:
    return max(limit - seconds_early, min(_EARLIEST_SIGNAL, limit / 2))


def _accompany(script: int, copies: list[Copy], time_signal: TimeSignal | None, folder: StepFolder) -> None:
    open_pipes = {each.reading_end: each for each in copies}
    for each in copies:
        os.close(each.writing_end)
    signal_at = None
    if time_signal and (limit := os.environ.get("MULLIGAN_TIME_LIMIT_SECONDS")):
        signal_at = time.monotonic() + seconds_until_signal(int(limit), time_signal["seconds_early"])
    # A script that has sent its output elsewhere still gets its signal.
    while open_pipes or (signal_at and is_in_this_job(script)):
        turn_began = time.monotonic()
        left = min(max(signal_at - turn_began, 0), _LONGEST_WAIT) if signal_at else None
        timeout = left if open_pipes else min(left or 0, 0.1)
        ready = select.select(list(open_pipes), [], [], timeout)[0]
        if signal_at:
            signal_at += max(time.monotonic() - turn_began - _LONGEST_TURN, 0)
        for pipe in ready:
            if not _copy(open_pipes[pipe]):
                os.close(open_pipes.pop(pipe).reading_end)
        if time_signal and signal_at and time.monotonic() >= signal_at:
            signal_at = None
            for pid in filter(
                is_in_this_job, [script] if time_signal["is_for_script"] else folder.step_pids()
            ):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.Signals[time_signal["name"]])


def _copy(copy: Copy) -> bool:
    """Copy some output. Return False at its end, or if the file fails, which fails the script's writes."""
    data = os.read(copy.reading_end, 1 << 16)
    try:
        _write_all(copy.file, data)
    except OSError as error:
        _write_all(2, os.fsencode(f"mulligan: error: cannot write {copy.file_name}: {error.strerror}\n"))
        return False
    _write_all(copy.log, data)
    return bool(data)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def is_in_this_job(pid: int) -> bool:
    """Whether a pid is still in this job's session. It may have gone to another process since."""
    try:
        return os.getsid(pid) == os.getsid(0)
    except ProcessLookupError:
        return False
