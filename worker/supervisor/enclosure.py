"""Makes and removes what holds a command: its memory limit, its cpu weight and its pause."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mulligan.activities.node.files.attempt_dir import Launch, write_json
from mulligan.worker.supervisor.cgroups import Cgroup, CpuWeight
from mulligan.worker.supervisor.container import kill_helpers_of
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.pausing import Pause
from mulligan.worker.supervisor.shm_files import ShmFiles
from mulligan.worker.supervisor.signals import signal_all
from mulligan.worker.supervisor.watchdog import Watchdog


class Enclosure:
    """Holds one attempt after another, all of one size. They share a cgroup for as long as it is as new."""

    def __init__(self, note: Path | None = None) -> None:
        """A batch gives the file in which to name the cgroup, for whoever cleans up after a kill."""
        self._note, self.is_for_batch = note, bool(note)
        self._cgroup: Cgroup | None = None
        self._weight: CpuWeight | None = None
        self._strangers: set[int] = set()
        self.shm = ShmFiles()

    @contextmanager
    def holding(self, launch: Launch) -> Iterator[tuple[MemoryLimit, Pause]]:
        """Give an attempt its limit, and afterwards kill all that is left within it."""
        self.shm.begin(launch["cwd"])
        limit = self._cgroup_for(launch) or Watchdog(launch["memory"], self.shm, self._strangers)
        pause = Pause(limit)
        try:
            yield limit, pause
        finally:
            _kill_everything(limit, pause)
            self.shm.end()

    @property
    def threads(self) -> int:
        """How many threads are still setting the cgroup's alarm."""
        return self._cgroup.threads if self._cgroup else 0

    def weigh(self, pid: int) -> None:
        if self._weight:
            self._weight.admit(pid)

    def close(self) -> None:
        self._remove_cgroup()
        self.shm.close()

    def _remove_cgroup(self) -> None:
        if self._cgroup:
            self._cgroup.close()
        if self._weight:
            self._weight.close()
        self._cgroup = self._weight = None
        if self._note:
            self._note.unlink(missing_ok=True)

    def _cgroup_for(self, launch: Launch) -> Cgroup | None:
        if not launch["cgroup_parent"] or (self._cgroup and self._cgroup.is_as_new()):
            return self._cgroup
        self._remove_cgroup()
        path = Path(launch["cgroup_parent"], f"mulligan-{os.urandom(8).hex()}")
        if self._note:
            write_json(self._note, {"cgroup": str(path)})
        self._cgroup, self._weight = Cgroup(path), CpuWeight(path)
        try:
            self._cgroup.create(launch["memory"])
        except OSError:
            self._remove_cgroup()
            raise
        self._weight.create(launch.get("millicores", 1000))
        return self._cgroup


def _kill_everything(limit: MemoryLimit, pause: Pause) -> None:
    while signal_all(limit, signal.SIGKILL):
        pause.end()
        time.sleep(0.01)
    pause.close()


def clear_remains(started: dict[str, Any]) -> None:
    """Kill and remove what a supervisor had noted before it was killed."""
    if cgroup := started.get("cgroup"):
        _kill_everything(left := Cgroup(Path(cgroup)), Pause(left))
        left.close()
        CpuWeight(Path(cgroup)).close()
    elif started:
        watchdog = Watchdog(0)
        watchdog.adopt(started["pid"], started["born"])
        _kill_everything(watchdog, Pause(watchdog))
        if session := started.get("container_session"):
            kill_helpers_of(session)
