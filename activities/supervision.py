"""The agent's side of a supervisor: starting one, and knowing whether it lives."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

from mulligan.activities.attempt_dir import AttemptDir

_children: list[subprocess.Popen[bytes]] = []


def start_supervisor(folder: AttemptDir) -> None:
    """The FIFO is open before the fork, so the supervisor is never alive without showing it."""
    reap_supervisors()
    with suppress(FileExistsError):
        os.mkfifo(folder.alive)
    alive = os.open(folder.alive, os.O_RDWR)
    try:
        with folder.errors.open("ab") as errors:
            _children.append(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "mulligan.worker.supervisor", folder.path],
                    stdin=subprocess.DEVNULL,
                    stdout=errors,
                    stderr=errors,
                    pass_fds=[alive],
                    start_new_session=True,
                )
            )
    finally:
        os.close(alive)


def reap_supervisors() -> None:
    _children[:] = [child for child in _children if child.poll() is None]


def _has_writer(fifo: int) -> bool:
    try:
        os.read(fifo, 1)
    except BlockingIOError:
        return True
    return False


def is_supervised(folder: AttemptDir) -> bool:
    try:
        fifo = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        return _has_writer(fifo)
    finally:
        os.close(fifo)


async def supervisor_exit(folder: AttemptDir) -> None:
    if not is_supervised(folder):
        return
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    fifo = os.open(folder.alive, os.O_RDONLY | os.O_NONBLOCK)
    loop.add_reader(fifo, hung_up.set)
    try:
        while _has_writer(fifo):
            # Not every system wakes a reader when the last writer of a FIFO leaves.
            with suppress(TimeoutError):
                await asyncio.wait_for(hung_up.wait(), 1)
            hung_up.clear()
    finally:
        loop.remove_reader(fifo)
        os.close(fifo)
        loop.call_later(1, reap_supervisors)
