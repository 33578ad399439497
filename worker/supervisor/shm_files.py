"""The files that an attempt makes in /dev/shm, which would hold their memory after it has gone.

The folder stays shared, since jobs meet there, and Linux does not record who made a file. So each new file
is judged as it appears, and one that is in any doubt is left alone.
"""

import ctypes
import fcntl
import mmap
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mulligan.worker.supervisor.process_memory import FileId, mapped_file, read_proc

_FOLDER = os.path.realpath("/dev/shm")
_FREE_CPU_SECONDS = 0.25
_MOST_CPU_SHARE = 0.02
_PATIENCE = 0.1
# A file is listed, and announced, before the `open` that makes it has returned a descriptor.
_OPENING_SECONDS = 0.25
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


class ShmFiles:
    """Listens to the folder, for one attempt after another."""

    def __init__(self) -> None:
        self._folder: int | None = None
        self._device = 0
        with suppress(OSError):
            self._folder = os.open(_FOLDER, os.O_RDONLY | os.O_DIRECTORY)
            self._device = os.fstat(self._folder).st_dev
            signal.signal(signal.SIGURG, self._hear)
            fcntl.fcntl(self._folder, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(self._folder, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MULTISHOT)

    def begin(self, cwd: str) -> None:
        self._own: set[FileId] = set()
        # The files of a job that works in the folder are its results.
        self._removes = os.path.normpath(cwd) not in (_FOLDER, "/dev/shm")
        self._began, self._cpu_spent = time.monotonic(), 0.0
        self.has_news = False
        # New files that are empty and may still be being opened, and until when each is judged again.
        self.undecided: dict[FileId, float] = {}
        self.earlier = set(self._names())
        self._judged = set(self.earlier)

    def judge_new(self, pids: Callable[[], list[int]], cgroup: Path | None) -> None:
        """Judge new files: one is the attempt's if it is writing it or has paid for it, and no other is."""
        now, deadlines, self.undecided = time.monotonic(), self.undecided, {}
        if self._cpu_spent > _FREE_CPU_SECONDS + _MOST_CPU_SHARE * (now - self._began):
            return
        self.has_news, cpu_before, names = False, time.thread_time(), self._names()
        new, self._judged = names.keys() - (self._judged - deadlines.keys()), set(names)
        self._own &= self._judged
        if new:
            empty = {file for file in new if not self._size_of(names[file])}
            inside = {os.getpid(), *pids()}
            ours = {file for pid in inside for file in new & files_written_by(pid, _FOLDER)}
            ours |= {file for file in new - ours if cgroup and self._is_charged_to(cgroup, file, names[file])}
            for file in empty - ours:
                if now < (deadline := deadlines.get(file, now + _OPENING_SECONDS)):
                    self.undecided[file] = deadline
            if ours:
                for pid in set(psutil.pids()) - inside:
                    if (shared := ours & files_written_by(pid, _FOLDER)) and _is_outsider(pid, pids):
                        ours -= shared
            self._own |= ours
        self._cpu_spent += time.thread_time() - cpu_before

    def own_sizes(self) -> dict[FileId, int]:
        return {file: self._size_of(name) for file, name in self._own_names()}

    def end(self) -> None:
        """Remove the attempt's files, but for those that another process has since taken up."""
        # Other supervisors open a new file for a moment, to judge it.
        patient_until = time.monotonic() + _PATIENCE
        if self._removes:
            for file, name in self._own_names():
                with suppress(OSError), self._opened(file, name) as descriptor:
                    if is_unused(descriptor, patient_until):
                        os.unlink(name, dir_fd=self._folder)

    def close(self) -> None:
        if self._folder is not None:
            os.close(self._folder)

    def _hear(self, *_: object) -> None:
        self.has_news = True

    def _names(self) -> dict[FileId, str]:
        if self._folder is None:
            return {}
        with os.scandir(_FOLDER) as entries:
            return {
                (self._device, each.inode()): each.name
                for each in entries
                if each.is_file(follow_symlinks=False)
            }

    def _size_of(self, name: str) -> int:
        with suppress(OSError):
            return os.lstat(name, dir_fd=self._folder).st_blocks * 512
        return 0

    def _own_names(self) -> list[tuple[FileId, str]]:
        return [each for each in self._names().items() if each[0] in self._own] if self._own else []

    def _is_charged_to(self, cgroup: Path, file: FileId, name: str) -> bool:
        with suppress(OSError), self._opened(file, name) as descriptor:
            return charged_cgroup(descriptor) == cgroup.stat().st_ino
        return False

    @contextmanager
    def _opened(self, file: FileId, name: str) -> Iterator[int]:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)
        try:
            if os.fstat(descriptor).st_ino != file[1]:
                raise FileNotFoundError(name)
            yield descriptor
        finally:
            os.close(descriptor)


def _is_outsider(pid: int, pids: Callable[[], list[int]]) -> bool:
    """Whether a process is outside the attempt, which may have forked since its processes were listed."""
    return pid not in pids() and psutil.pid_exists(pid)
