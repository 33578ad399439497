"""The agent's side of a supervisor: starting one, and knowing whether it lives."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import REQUEST_BYTES, AttemptDir

# All that Python needs to start. A job of the agent's own user can read its supervisor's environment.
_KEPT_VARIABLES = ("PYTHON", "LANG", "LC_", "LD_LIBRARY_PATH", "HOME")
_FIRST_LOOK, _SLOWEST_LOOK = 0.2, 1.0


class ForkServer:
    """The process that provides a node's supervisors. They outlive it, as they do the agent."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._start()

    def start_supervisor(self, folder: AttemptDir) -> None:
        """Start a supervisor. Its FIFO is open from here on, so it is never alive without showing it."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        with suppress(FileExistsError):
            os.mkfifo(folder.alive, 0o600)
        alive = os.open(folder.alive, os.O_RDWR)
        try:
            socket.send_fds(self._socket, [bytes(folder.path).ljust(REQUEST_BYTES, b"\0")], [alive])
        finally:
            os.close(alive)

    def close(self) -> None:
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        # The log keeps the name that operators know it by.
        with theirs, (self._root / "nursery.log").open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mulligan.worker.supervisor", self._root],
                stdin=theirs.fileno(),
                stdout=errors,
                stderr=errors,
                env={name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)},
                start_new_session=True,
            )


def _has_writer(fifo: int) -> bool:
    try:
        os.read(fifo, 1)
    except BlockingIOError:
        return True
    return False


def _has_left_batch(folder: AttemptDir) -> bool:
    """Whether an index has ended, whose supervisor goes on to others."""
    return folder.result.exists() and folder.alive.is_symlink()


def is_supervised(folder: AttemptDir) -> bool:
    try:
        fifo = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        return _has_writer(fifo) and not _has_left_batch(folder)
    finally:
        os.close(fifo)


def is_any_supervised(folders: Iterable[AttemptDir]) -> bool:
    """Whether any of the attempts has a supervisor. Linux lists even a removed FIFO among open files."""
    fifos = {os.path.realpath(folder.alive) for folder in folders}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(process.name) != os.getpid() and not fifos.isdisjoint(_open_files(process)):
                return True
    return False


def _open_files(process: Path) -> Iterator[str]:
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink()).removesuffix(" (deleted)")


async def supervisor_exit(folder: AttemptDir) -> None:
    """Wait until its supervisor is done with an attempt. Return at once if the FIFO was removed before."""
    if _has_left_batch(folder):
        return
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    # Nothing tells of the end of an index in a batch, and each look finds all that have ended since the last.
    pause = _FIRST_LOOK if folder.alive.is_symlink() else _SLOWEST_LOOK
    try:
        fifo = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        if not _has_writer(fifo):
            return
        loop.add_reader(fifo, hung_up.set)
        while _has_writer(fifo) and not _has_left_batch(folder):
            # Not every system wakes a reader when the last writer of a FIFO leaves.
            with suppress(TimeoutError):
                await asyncio.wait_for(hung_up.wait(), pause)
            pause = min(pause * 1.2, _SLOWEST_LOOK)
            hung_up.clear()
    finally:
        loop.remove_reader(fifo)
        os.close(fifo)
