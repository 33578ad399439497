"""Stops an attempt without losing its work, and lets it go on."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from mulligan.worker.supervisor.cgroups import own_cgroup
from mulligan.worker.supervisor.memory_limit import MemoryLimit

# A process stops at its next turn on a cpu, or once its disk has answered.
_STOPPING_SECONDS = 0.1
_HAS_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)

_own_cgroup = cache(own_cgroup)


class Pause:
    """An attempt's pauses: by its cgroup's freezer, which sends no signal, or else by signals."""

    def __init__(self, limit: MemoryLimit) -> None:
        self._limit = limit
        self._stopped: list[psutil.Process] = []
        self._since: float | None = None
        self._ended_seconds = 0.0

    @property
    def is_on(self) -> bool:
        return self._since is not None

    @property
    def current_seconds(self) -> float:
        return 0 if self._since is None else time.monotonic() - self._since

    @property
    def seconds(self) -> float:
        return self._ended_seconds + self.current_seconds

    def clock(self) -> float:
        """Return a monotonic time that stands still during pauses."""
        return time.monotonic() - self.seconds

    def begin(self) -> None:
        self._since = time.monotonic()
        try:
            self._freeze()
        except OSError:
            self._stop_by_signals()

    def end(self) -> None:
        """Let the processes go on. Under v1 a frozen process does not even die until then."""
        self._since, self._ended_seconds = None, self.seconds
        with suppress(OSError):
            if self._limit.name == "cgroup-v2" and self._limit.path:
                (self._limit.path / "cgroup.freeze").write_text("0")
            else:
                (self._v1_freezer() / "freezer.state").write_text("THAWED")
        while self._stopped:
            with suppress(psutil.Error):
                self._stopped.pop().resume()

    def close(self) -> None:
        """Remove the freezer. Call this once the processes have gone."""
        with suppress(OSError):
            self._v1_freezer().rmdir()

    def _v1_freezer(self) -> Path:
        """Name the attempt's cgroup in the freezer's tree. It is made at the first pause, as few have one."""
        parent = _own_cgroup("freezer") if self._limit.name == "cgroup-v1" else None
        if not (parent and self._limit.path) or (parent / "cgroup.controllers").exists():
            raise FileNotFoundError("there is no freezer")
        return parent / self._limit.path.name

    def _freeze(self) -> None:
        if self._limit.name == "cgroup-v2" and self._limit.path:
            (self._limit.path / "cgroup.freeze").write_text("1")
            return
        (freezer := self._v1_freezer()).mkdir(exist_ok=True)
        (freezer / "freezer.state").write_text("FROZEN")
        moved: set[int] = set()
        while outside := set(self._limit.pids()) - moved:
            for pid in outside:
                with suppress(ProcessLookupError):
                    (freezer / "cgroup.procs").write_text(str(pid))
            moved |= outside

    def _stop_by_signals(self) -> None:
        """Stop parents before their children, since a shell with job control goes on past a stopped child."""
        seen: set[int] = set()
        while new := set(self._limit.pids()) - seen:
            generation = []
            for pid in new:
                with suppress(psutil.Error):
                    if (process := psutil.Process(pid)).ppid() in new:
                        continue
                    # One that the job has stopped itself stays so.
                    if process.status() not in _HAS_STOPPED:
                        process.suspend()
                        generation.append(process)
                seen.add(pid)
            self._stopped += generation
            _wait_until_stopped(generation)


def _wait_until_stopped(processes: list[psutil.Process]) -> None:
    give_up = time.monotonic() + _STOPPING_SECONDS
    for process in processes:
        with suppress(psutil.Error):
            while process.status() not in _HAS_STOPPED and time.monotonic() < give_up:
                os.sched_yield()
