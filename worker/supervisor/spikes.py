"""Tells how much of a spike between two samples was real memory.

The kernel keeps each process's highest resident size, `ru_maxrss`, but that includes the files it had mapped.
"""

import mmap
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mulligan.worker.supervisor.process_memory import high_water_mark, page_faults, resident

# Every program maps about this much code, and a brief one is gone before that can be measured.
_CODE_BYTES = 4 << 20
_HUGE_PAGE_BYTES = mmap.PAGESIZE * (mmap.PAGESIZE // 8)


class PeakBounds(NamedTuple):
    """What a cgroup knows of its peak without page cache."""

    least: int = 0
    most: int = sys.maxsize


def _huge_page_faults() -> int:
    """Count the huge page faults of the whole machine."""
    if sys.platform != "linux":
        return 0
    found = re.search(rb"thp_fault_alloc (\d+)", Path("/proc/vmstat").read_bytes())
    return int(found[1]) if found else 0


class Spikes:
    def __init__(self) -> None:
        self._huge_page_faults = _huge_page_faults()
        # For each live process: what it had mapped at the last sample, and how much of that was new.
        self._mapped: dict[int, tuple[int, int]] = {}
        self._most_mapped = 0
        self._largest = 0
        self._faults = 0

    def sample(self, pids: list[int]) -> None:
        before, self._mapped = self._mapped, {}
        for pid in pids:
            _, shared, files = resident(pid)
            if mapped := shared + files:
                self._mapped[pid] = mapped, max(mapped - before.pop(pid, (mapped, 0))[0], 0)
                self._most_mapped = max(self._most_mapped, mapped)
        # A process that was still mapping more when last seen went on until it ended.
        for mapped, growth in before.values():
            if growth > _CODE_BYTES:
                self._most_mapped = max(self._most_mapped, mapped + 2 * growth)

    def add(self, ended: resource.struct_rusage) -> None:
        self._largest = max(self._largest, ended.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        self._faults = max(self._faults, ended.ru_minflt + ended.ru_majflt)

    def highest(self, read_bounds: Callable[[], PeakBounds]) -> int:
        """Estimate the highest spike of real memory. Call this once every process has ended."""
        return self._real_part(self._largest, self._faults, read_bounds)

    def highest_of(self, pid: int, read_bounds: Callable[[], PeakBounds]) -> int:
        """Estimate the same for one process that still runs."""
        mark = high_water_mark(pid)
        return min(mark, self._real_part(mark + resident(pid).files, page_faults(pid), read_bounds))

    def _real_part(self, largest: int, faults: int, read_bounds: Callable[[], PeakBounds]) -> int:
        if largest <= _CODE_BYTES or sys.platform != "linux":
            return largest
        bounds = read_bounds()
        unmapped = largest - (self._most_mapped if self._most_mapped > _CODE_BYTES else 0)
        # For a mapping that no sample saw: real memory costs a fault a page, and a file far fewer.
        huge_pages = _huge_page_faults() - self._huge_page_faults
        faulted = faults * mmap.PAGESIZE + huge_pages * _HUGE_PAGE_BYTES
        return min(max(min(unmapped, faulted), bounds.least), largest, bounds.most)
