"""Where `run`'s standard output leads, and how an attempt's output is taken back from there."""

import fcntl
import os
import select
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

STDOUT, STDERR = 1, 2
_COPY_BYTES = 1 << 20
# Far past any data, where it is in the way of no other program's lock.
_LOCK_OFFSET = 1 << 62


def stdout_kind() -> Literal["nothing", "terminal", "file", "pipe"]:
    """Say what standard output is. A socket or a device counts as a pipe, since it takes nothing back."""
    if os.path.samestat(found := os.fstat(STDOUT), Path(os.devnull).stat()):
        return "nothing"
    if os.isatty(STDOUT):
        return "terminal"
    return "file" if stat.S_ISREG(found.st_mode) else "pipe"


def has_lost_its_reader(descriptor: int) -> bool:
    waiter = select.poll()
    waiter.register(descriptor, select.POLLERR)
    return any(events & select.POLLERR for _, events in waiter.poll(0))


def _write_some(descriptor: int, data: bytes | memoryview) -> int:
    """Write at least one byte, even where another program has made the descriptor non-blocking."""
    while True:
        try:
            return os.write(descriptor, data)
        except BlockingIOError:
            waiter = select.poll()
            waiter.register(descriptor, select.POLLOUT)
            waiter.poll()


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[_write_some(descriptor, rest) :]


class RewindableFile:
    """A regular file that holds one attempt's output in one stretch, which can be taken out again."""

    def __init__(self, descriptor: int, reader: int) -> None:
        self._descriptor, self._reader = descriptor, reader
        self.has_stderr = os.path.sameopenfile(descriptor, STDERR)
        self._start = self._end = os.lseek(descriptor, 0, os.SEEK_CUR)
        self._checksum = 0

    @classmethod
    def of(cls, descriptor: int) -> "RewindableFile | None":
        """Return None for a file that others are likely to write to: under `>>`, or beside another `run`."""
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            return None
        with suppress(OSError):
            # The lock is this process's own, though a shell gives all its commands one open file.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _LOCK_OFFSET)
            return cls(descriptor, os.open(f"/dev/fd/{descriptor}", os.O_RDONLY))
        return None

    def add(self, data: bytes) -> int:
        """Write as much as can be taken back, and return its size. That is none once another has written."""
        written = 0
        with suppress(OSError):
            if self.has_stderr and self._start == self._end:
                # What came before is our own messages.
                self._start = self._end = self._position()
            while written < len(data) and self._position() == self._size() == self._end:
                size = os.write(self._descriptor, data[written:])
                self._checksum = zlib.crc32(data[written : written + size], self._checksum)
                self._end += size
                written += size
        return written

    def rewind(self) -> bool:
        """Take out what was added, and keep what others wrote after it. Return False if it is not there."""
        if self._start == self._end:
            return True
        has_company = self._size() != self._end
        if has_company and self._checksum_on_disk() != self._checksum:
            return False
        source, target = self._end, self._start
        while piece := os.pread(self._reader, _COPY_BYTES, source):
            size = os.pwrite(self._descriptor, piece, target)
            source, target = source + size, target + size
        os.lseek(self._descriptor, target, os.SEEK_SET)
        os.ftruncate(self._descriptor, target)
        self._end, self._checksum = self._start, 0
        return True

    def _checksum_on_disk(self) -> int:
        checksum = 0
        for offset in range(self._start, self._end, _COPY_BYTES):
            piece = os.pread(self._reader, min(_COPY_BYTES, self._end - offset), offset)
            checksum = zlib.crc32(piece, checksum)
        return checksum

    def _position(self) -> int:
        return os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def _size(self) -> int:
        return os.fstat(self._descriptor).st_size
