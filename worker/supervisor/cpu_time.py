"""Counts the cpu time of an attempt whose processes are still running."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


class CpuTime:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._own: dict[psutil.Process, float] = {}

    def measure(self, pids: Iterable[int], reaped: float) -> float:
        """Return the total so far. `reaped` is that of the processes which the supervisor has waited for.

        A process hands its time to the parent that waits for it, so the total lacks one that has ended and
        is yet to be waited for, or never will be. What the others have added since the last look is certain.
        """
        before, self._own, total = self._own, {}, reaped
        # Parents come first, lest a child be counted and then handed on.
        for pid in sorted(pids):
            with suppress(psutil.Error, OSError):
                times = (process := psutil.Process(pid)).cpu_times()
                self._own[process] = times.user + times.system
                total += self._own[process] + times.children_user + times.children_system
        added = sum(max(own - before.get(process, 0), 0) for process, own in self._own.items())
        self.seconds = max(self.seconds + added, total)
        return self.seconds
