"""A memory limit kept by sampling, for machines where no cgroup can be made."""

from contextlib import suppress

import psutil


class Watchdog:
    name = "watchdog"
    kills_at_limit = False

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._ran_out = False
        # Kept between looks: where there is no subreaper, an orphan stops being our descendant.
        self._seen: set[psutil.Process] = set()

    def admit(self, pid: int) -> None:
        self._seen.add(psutil.Process(pid))

    def adopt(self, pid: int, born: float) -> None:
        """Takes on the tree of a dead supervisor's command, if that pid is still the command's."""
        with suppress(psutil.Error):
            if abs((command := psutil.Process(pid)).create_time() - born) < 1:
                self._seen |= {command, *command.children(recursive=True)}

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes()]

    def memory(self) -> int:
        processes = self._processes()
        used = sum(map(_resident, processes))
        if used > self._limit and len(processes) > 1:
            # Forked processes share pages. Counting those once is slow, so it waits until it matters.
            used = sum(map(_proportional, processes))
        self._ran_out |= used > self._limit
        return used

    def ran_out(self) -> bool:
        return self._ran_out

    def close(self) -> None:
        self._seen.clear()

    def _processes(self) -> set[psutil.Process]:
        self._seen = set(filter(_lives, {*self._seen, *psutil.Process().children(recursive=True)}))
        return self._seen


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        info = process.memory_info()
        return int(info.rss - getattr(info, "shared", 0))
    return 0


def _proportional(process: psutil.Process) -> int:
    resident = _resident(process)
    with suppress(psutil.Error):
        info = process.memory_full_info()
        return min(resident, int(getattr(info, "pss", info.uss)))
    return resident
