"""Asks the kernel who is using a file, and who paid for it."""

import ctypes
import fcntl
import mmap
import os
import signal
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from mulligan.worker.supervisor.process_memory import FileId, mapped_file, read_proc

_FRAME_NUMBER = (1 << 55) - 1


def files_written_by(pid: int, folder: str) -> set[FileId]:
    """Return the folder's files that a process has open or mapped for writing."""
    written = set()
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                # A look at any other file could hang on its disk.
                if str(link.readlink()).startswith(folder) and link.lstat().st_mode & stat.S_IWUSR:
                    found = link.stat()
                    written.add((found.st_dev, found.st_ino))
    mappings = read_proc(pid, "maps").split(b"\n")
    return written | {mapped_file(each) for each in mappings if b" rw-s " in each}


def is_unused(descriptor: int, patient_until: float) -> bool:
    """Whether nobody else has the file open or mapped. Only then does the kernel grant a write lease."""
    # Whoever opens it under our lease has us signalled, by default with a signal that kills.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    while True:
        with suppress(BlockingIOError):
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            return True
        if time.monotonic() >= patient_until:
            return False
        time.sleep(0.01)


def charged_cgroup(descriptor: int) -> int | None:
    """Return the inode of the cgroup that is charged for a tmpfs file's first data. Only root is told."""
    with suppress(OSError, ValueError), Path("/proc/kpagecgroup").open("rb", buffering=0) as cgroups:
        offset = os.lseek(descriptor, 0, os.SEEK_DATA) // mmap.PAGESIZE * mmap.PAGESIZE
        with mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY, offset=offset) as page:
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            # The kernel reads the page for us. A read of our own is fatal if the file has been cut short.
            with Path("/proc/self/mem").open("rb", buffering=0) as memory:
                os.pread(memory.fileno(), 1, address)
            with Path("/proc/self/pagemap").open("rb", buffering=0) as pages:
                frame = _entry(pages.fileno(), address // mmap.PAGESIZE) & _FRAME_NUMBER
            return _entry(cgroups.fileno(), frame) if frame else None
    return None


def _entry(table: int, position: int) -> int:
    return int.from_bytes(os.pread(table, 8, position * 8), sys.byteorder)
