"""What one process has in memory, by kind."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# A device and an inode.
FileId = tuple[int, int]

_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)


class Resident(NamedTuple):
    private: int = 0
    # Shared memory, and mapped files of a tmpfs.
    shared: int = 0
    # Mapped files, which are page cache.
    files: int = 0


def _sizes(text: bytes) -> dict[bytes, int]:
    return {name: int(size) << 10 for name, size in _SIZE.findall(text)}


def read_proc(pid: int, name: str) -> bytes:
    """Read a file of /proc/PID. It is empty if the process has gone, or is not ours to look at."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _stat_fields(pid: int) -> list[bytes]:
    """Split /proc/PID/stat from its state on. The name before that may hold spaces and brackets."""
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def parent_of(pid: int) -> int | None:
    if sys.platform != "linux":
        with suppress(psutil.Error):
            return psutil.Process(pid).ppid()
    fields = _stat_fields(pid)
    return int(fields[1]) if fields else None


def resident(pid: int) -> Resident:
    """Measure a process's resident memory. This is quick, but counts a shared page in each process."""
    if sys.platform != "linux":
        with suppress(psutil.Error):
            return Resident(psutil.Process(pid).memory_info().rss)
        return Resident()
    sizes = _sizes(read_proc(pid, "status"))
    return Resident(*(sizes.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"RssFile")))


def high_water_mark(pid: int) -> int:
    """Return the most that a process has had resident, less the files that it has mapped now."""
    sizes = _sizes(read_proc(pid, "status"))
    return max(sizes.get(b"VmHWM", 0) - sizes.get(b"RssFile", 0), 0)


def page_faults(pid: int) -> int:
    """Count a process's minor and major faults."""
    fields = _stat_fields(pid)
    return int(fields[7]) + int(fields[9]) if fields else 0


def proportional(pid: int, left_out: Collection[FileId]) -> int:
    """Measure, slowly, a process's share of each page that is not page cache or of those tmpfs files."""
    private, shared, _ = resident(pid)
    if sys.platform != "linux":
        with suppress(psutil.Error):
            return min(private, int(psutil.Process(pid).memory_full_info().uss))
        return private
    sizes = _sizes(read_proc(pid, "smaps_rollup"))
    if b"Pss_Anon" not in sizes:
        return min(private + shared, sizes.get(b"Pss", private + shared))
    elsewhere = _share_of(pid, left_out) if shared and left_out else 0
    return sizes[b"Pss_Anon"] + max(sizes[b"Pss_Shmem"] - elsewhere, 0)


def _share_of(pid: int, files: Collection[FileId]) -> int:
    share = 0
    for mapping in re.split(rb"\n(?=[0-9a-f]+-)", read_proc(pid, "smaps")):
        if mapping and mapped_file(mapping) in files:
            sizes = _sizes(mapping)
            share += max(sizes[b"Pss"] - sizes[b"Anonymous"], 0)
    return share


def mapped_file(mapping: bytes) -> FileId:
    """Identify the file in a line of /proc/PID/maps."""
    device, inode = mapping.split(maxsplit=5)[3:5]
    return os.makedev(*(int(part, 16) for part in device.split(b":"))), int(inode)
