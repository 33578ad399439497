"""Starts the stack's process: from a fork of the client, which has its imports, or else as a new program.

Either way it is the client's child in a session of its own, and has the same command line, variables, folder
and descriptors.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

from mulligan.activities.node.dirs import mulligan_home
from mulligan.client.internal.pool.connection import configured_server
from mulligan.client.internal.pool.key_files import KEY_VARIABLE, file_named_in
from mulligan.client.internal.pool.stack_files import StackFiles, is_locked
from mulligan.engine.model import build_models

_PROGRAM = (sys.executable, "-P", "-m", "mulligan.worker.embedded")


class _Spare(NamedTuple):
    """A fork that waits to be told to become the stack. It exits if its socket closes first."""

    pid: int
    orders: socket.socket


class Launcher:
    def __init__(self, spare: _Spare | None = None) -> None:
        self._spare = spare
        self._forked: int | None = None
        self._spawned: subprocess.Popen[bytes] | None = None

    def start(self, arguments: list[str], folder: Path, log: BinaryIO, lock: int) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        if key := file_named_in(KEY_VARIABLE):
            env[KEY_VARIABLE] = str(key)
        if spare := self._spare:
            # It fails if the fork has been killed.
            with suppress(OSError), spare.orders:
                socket.send_fds(spare.orders, [b"\n"], [log.fileno(), lock])
                spare.orders.sendall(json.dumps([arguments, str(folder), env]).encode())
                self._spare, self._forked = None, spare.pid
                return
            self.dismiss()
        self._spawned = subprocess.Popen(
            [*_PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=env,
            pass_fds=[lock],
            start_new_session=True,
        )

    def dismiss(self) -> None:
        """End the fork, unless it has become the stack."""
        if spare := self._spare:
            self._spare = None
            spare.orders.close()
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(spare.pid, signal.SIGKILL)
                os.waitpid(spare.pid, 0)

    def reap(self) -> None:
        """Collect the stack's process, if it has ended."""
        if self._spawned:
            self._spawned.poll()
        elif self._forked:
            with suppress(ChildProcessError):
                os.waitpid(self._forked, os.WNOHANG)


@contextmanager
def ready_launcher(*, even_with_a_fleet: bool = False) -> Iterator[Launcher]:
    """Fork now if the stack may have to be started. Call it before any event loop or Temporal runtime."""
    is_wanted = even_with_a_fleet or not configured_server()
    may_start = is_wanted and not is_locked(StackFiles(mulligan_home()).lock)
    launcher = Launcher(_fork() if may_start and _can_fork() else None)
    try:
        yield launcher
    finally:
        launcher.dismiss()


def _can_fork() -> bool:
    has_streams = all((sys.__stdin__, sys.__stdout__, sys.__stderr__))
    with suppress(OSError):
        return sys.platform == "linux" and has_streams and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


def _fork() -> _Spare:
    # The stack needs them all, and the client many. This way neither builds what the other has.
    build_models()
    ours, theirs = socket.socketpair()
    with theirs:
        if not (pid := os.fork()):
            ours.close()
            _live_as_spare(theirs)
    return _Spare(pid, ours)


def _live_as_spare(orders: socket.socket) -> NoReturn:
    """Never return, or the fork would go on with the client's command."""
    status = 1
    try:
        _leave_client(orders.fileno())
        _, descriptors, _, _ = socket.recv_fds(orders, 1, 2)
        if descriptors:
            with orders, orders.makefile("rb") as stream:
                arguments, folder, env = json.load(stream)
            _become_stack(arguments, folder, env, log=descriptors[0])
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _leave_client(kept: int) -> None:
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - {0, 1, 2, kept}:
        with suppress(OSError):
            os.close(descriptor)


def _become_stack(arguments: list[str], folder: str, env: dict[str, str], log: int) -> None:
    from mulligan.worker.embedded.process import main
    from mulligan.worker.embedded.process_title import retitle

    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(folder)
    # Under the client's name, `pkill -f train.py` would end a stack that other commands share.
    if not retitle([*_PROGRAM, *arguments], env):
        # The lock stays open: a descriptor that came over a socket is inherited.
        os.execve(sys.executable, [*_PROGRAM, *arguments], env)
    os.environ.clear()
    os.environ.update(env)
    if not sys.flags.safe_path:
        del sys.path[0]
    main(*arguments)
