"""Stops an attempt on the terms that its job has left, as a batch script does.

Such a job gets notice before some stops, and time for its traps after an OOM. Neither may make another
program take a retried attempt for the job's end, so the agent is first asked whether one would follow.
"""

import json
import os
import signal
import time
from contextlib import suppress

from mulligan.activities.node.files.attempt_dir import (
    WARNING_SIGNAL,
    AttemptDir,
    ComingEnd,
    StopTerms,
    read_jobs_file,
    read_json,
    reserve,
    write_json,
)
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.pausing import Pause
from mulligan.worker.supervisor.process_memory import resident
from mulligan.worker.supervisor.signals import signal_all

KILLED, TERMINATED = 128 + signal.SIGKILL, 128 + signal.SIGTERM
# After an OOM: the time until SIGTERM, and then as much again until SIGKILL.
OOM_GRACE = 5.0
_LONGEST_NOTICE_OF_A_DRAIN = 300
# A warning that is due at the start would come before any handler. Slurm looks at its jobs this often.
_EARLIEST_WARNING = 30
_VERDICT_SECONDS, _DEATH_SECONDS, _TICK = 15.0, 2.0, 0.01
# The listener runs on while the rest is held, and has this long to pass on what they printed.
_LAST_WORDS_SECONDS = 0.2
_MOST_TERMS_BYTES = 16 << 10
_END_BYTES, _VERDICT_BYTES = 32 << 10, 64
# Whether another attempt follows these is for the job and its policy to say.
_FAILURES = ("oom", "timeout", "exited", "disk", "disk-full")


def seconds_until_warning(time_limit: float, notice: int) -> float:
    return max(time_limit - notice, min(_EARLIEST_WARNING, time_limit / 2))


def read_stop_terms(folder: AttemptDir) -> StopTerms | None:
    with suppress(OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        if content := read_jobs_file(folder.stop_terms, _MOST_TERMS_BYTES):
            left = json.loads(content)
            return StopTerms(
                listener=int(left["listener"]),
                notice=min(max(int(left["notice"]), 0), 1 << 30),
                tells_its_end=bool(left["tells_its_end"]),
                epilog=[str(word).replace("\0", "") for word in left["epilog"]],
            )
    return None


class CourteousStop:
    def __init__(self, terms: StopTerms, folder: AttemptDir, limit: MemoryLimit, pause: Pause) -> None:
        self._terms, self._folder, self._limit, self._pause = terms, folder, limit, pause
        self._warned_of: float | None = None
        self._is_last: bool | None = None
        with suppress(OSError):
            reserve(folder.coming_end, _END_BYTES)
            reserve(folder.verdict, _VERDICT_BYTES)

    def warn_if_due(self, elapsed: float, time_limit: float) -> None:
        """Warn of the time limit, and again of each longer one that the attempt is given."""
        is_due = self._terms["notice"] and elapsed >= seconds_until_warning(time_limit, self._terms["notice"])
        if is_due and time_limit > (self._warned_of or 0):
            self._warned_of = time_limit
            self._signal_listener(WARNING_SIGNAL)

    def begin(self, end: ComingEnd, grace: float) -> tuple[float, float]:
        """Begin the stop. Return the seconds until SIGTERM, and from then until SIGKILL."""
        ending = end["ending"]
        self._tell(end)
        if ending == "oom" or self._terms["tells_its_end"]:
            is_held_here = not self._pause.is_on and signal_all(self._limit, signal.SIGSTOP)
            if is_held_here:
                self._signal_listener(signal.SIGCONT)
            if not self._is_the_last(end):
                time.sleep(_LAST_WORDS_SECONDS)
                return 0, 0
            if ending == "oom" and not (self._limit.kills_at_limit and self._limit.ran_out()):
                self._kill_largest()
            if is_held_here:
                signal_all(self._limit, signal.SIGCONT)
        if ending == "oom":
            return OOM_GRACE, OOM_GRACE
        if ending == "drained" and grace and self._terms["notice"] and self._signal_listener(WARNING_SIGNAL):
            return min(self._terms["notice"], _LONGEST_NOTICE_OF_A_DRAIN), grace
        return 0, grace

    def epilog_after(self, end: ComingEnd) -> list[str] | None:
        """Return the command for after the attempt. After an exit, only a job that tells its end has one."""
        ending, tells = end["ending"], self._terms["tells_its_end"]
        if ending == "lease-expired" or (ending == "exited" and not tells):
            return None
        return [
            *self._terms["epilog"],
            ending,
            str(end["exit_code"]),
            "last" if tells and self._is_the_last(end) else "",
        ]

    def _is_the_last(self, end: ComingEnd) -> bool:
        """Whether no attempt will follow. That is assumed if the agent does not say."""
        if end["ending"] not in _FAILURES or not end["exit_code"]:
            return end["ending"] in ("cancelled", "exited")
        if self._is_last is None:
            self._tell(end | {"wants_verdict": True})
            give_up = time.monotonic() + _VERDICT_SECONDS
            while not (verdict := read_json(self._folder.verdict)) and time.monotonic() < give_up:
                time.sleep(_TICK)
            self._is_last = not verdict or bool(verdict["is_last"])
        return self._is_last

    def _tell(self, end: ComingEnd) -> None:
        # A full disk must not change how the attempt ends.
        with suppress(OSError):
            write_json(self._folder.coming_end, end)

    def _signal_listener(self, number: int) -> bool:
        if is_ours := self._terms["listener"] in self._limit.pids():
            with suppress(ProcessLookupError):
                os.kill(self._terms["listener"], number)
        return is_ours

    def _kill_largest(self) -> None:
        """Do as the kernel would have at the limit."""
        if not (pids := self._limit.pids()):
            return
        with suppress(ProcessLookupError):
            os.kill(largest := max(pids, key=lambda pid: sum(resident(pid)[:2])), signal.SIGKILL)
        if self._pause.is_on:
            self._pause.end()
        give_up = time.monotonic() + _DEATH_SECONDS
        while largest in self._limit.pids() and time.monotonic() < give_up:
            time.sleep(_TICK)
