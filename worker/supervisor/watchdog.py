"""A memory limit kept by sampling, for machines where no cgroup can be made."""

import os
import signal
import time
from contextlib import suppress
from functools import cache

import psutil

from mulligan.worker.supervisor.cgroups import oom_kills_in, own_cgroup
from mulligan.worker.supervisor.machine_memory import make_first_to_be_killed
from mulligan.worker.supervisor.process_memory import parent_of, proportional, resident
from mulligan.worker.supervisor.shm_files import ShmFiles
from mulligan.worker.supervisor.spikes import PeakBounds

# How far a peak may be overstated, to spare the slow count of shared pages.
_TOLERANCE = 0.02
_BEFORE_THE_AGENT = 500
_KILLED = 128 + signal.SIGKILL
# From a kill to the attempt's end, with the wait for what its command left running.
_SAME_KILL_SECONDS = 8.0

_enclosing_cgroup = cache(own_cgroup)


class Watchdog:
    name = "watchdog"
    kills_at_limit = False
    path = alarm = None
    cache = 0

    def __init__(self, limit: int, shm: ShmFiles | None = None, strangers: set[int] | None = None) -> None:
        self._first_limit = self._limit = limit
        self._shm = shm
        self._kills_nearby, self._last_kill_nearby = _kills_nearby(), float("-inf")
        self._ran_out, self._highest = False, 0
        # Kept between looks: where there is no subreaper, an orphan stops being our descendant.
        self._seen: set[psutil.Process] = set()
        # Processes that are known to be none of ours. A large machine has thousands, too many for each look.
        self._strangers = set() if strangers is None else strangers

    def reset_alarm(self) -> None:
        """Do nothing, since only its own looks tell the watchdog anything."""

    def expect(self, size: int, ceiling: int) -> None:
        """Go to the ceiling at once. No program can see this limit, and use may jump between two looks."""
        self._limit = ceiling

    def wake_between(self, least: int, most: int) -> None:
        """Do nothing, as there is no alarm."""

    def listen_for_oom(self, *, kills_all: bool) -> None:
        """Do nothing, since nothing is killed before the supervisor knows."""

    def raise_to(self, size: int) -> None:
        """Do nothing, as the limit is at the ceiling."""

    def admit(self, pid: int) -> None:
        self._seen.add(psutil.Process(pid))
        # Should the kernel act first, it must not pick the agent.
        make_first_to_be_killed([pid], _BEFORE_THE_AGENT)

    def adopt(self, pid: int, born: float) -> None:
        """Take on the tree of a dead supervisor's command, if that pid is still the command's."""
        with suppress(psutil.Error):
            if abs((command := psutil.Process(pid)).create_time() - born) < 1:
                self._seen |= {command, *command.children(recursive=True)}

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes()]

    def memory(self) -> int:
        if (kills := _kills_nearby()) > self._kills_nearby:
            self._kills_nearby, self._last_kill_nearby = kills, time.monotonic()
        pids = self.pids()
        files = self._shm.own_sizes() if self._shm else {}
        # The attempt's own files count whole, and those that were there before it not at all.
        left_out = {*files, *(self._shm.earlier if self._shm else ())}
        sizes = list(map(resident, pids))
        used = sum(files.values()) + sum(each.private + each.shared for each in sizes)
        certain = max((each.private + (0 if left_out else each.shared) for each in sizes), default=0)
        in_doubt = used - sum(files.values()) - certain
        if in_doubt > (0 if used > self._first_limit else _TOLERANCE * used):
            # A share moves when a process ends or unmaps during a count, so a new high is counted twice.
            for _ in range(2):
                used = min(used, sum(files.values()) + sum(proportional(pid, left_out) for pid in pids))
                if used <= self._highest:
                    break
        self._highest = max(self._highest, used)
        self._ran_out |= used > self._limit
        return used

    def ran_out(self) -> bool:
        return self._ran_out

    def peak_bounds(self) -> PeakBounds:
        return PeakBounds()

    def was_killed_from_outside(self, exit_code: int | None) -> bool:
        """Whether the command died of SIGKILL just as the kernel killed for memory in our shared cgroup."""
        is_same_kill = time.monotonic() - self._last_kill_nearby < _SAME_KILL_SECONDS
        return exit_code == _KILLED and is_same_kill and not self._ran_out

    def _processes(self) -> set[psutil.Process]:
        self._seen = set(filter(_lives, self._seen))
        present, family = set(psutil.pids()), {os.getpid(), *(each.pid for each in self._seen)}
        self._strangers &= present
        self._strangers.add(0)
        parents = {pid: parent_of(pid) for pid in present - self._strangers - family}
        while new := [
            pid for pid, parent in parents.items() if parent in family or parent in self._strangers
        ]:
            for pid in new:
                (family if parents.pop(pid) in family else self._strangers).add(pid)
        for pid in family - {os.getpid(), *(each.pid for each in self._seen)}:
            with suppress(psutil.Error):
                self._seen.update(filter(_lives, [psutil.Process(pid)]))
        return self._seen


def _kills_nearby() -> int:
    return oom_kills_in(cgroup) if (cgroup := _enclosing_cgroup("memory")) else 0


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
