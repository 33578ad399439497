"""Starts a command, held at a gate until it is under its limit."""

import ctypes
import errno
import fcntl
import os
import resource
import shlex
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

from mulligan.activities.node.files.attempt_dir import Launch
from mulligan.activities.node.files.terminals import take_terminal
from mulligan.worker.supervisor.visit_streams import VisitStreams

_PR_SET_CHILD_SUBREAPER = 36
_TRIPWIRE_FROM = 200
_GATE = "echo >&0; read -r _ || exit"
# It outlasts the signals that are meant for its command, and keeps its own remarks on them to itself.
_KEEPER = (
    'trap : HUP INT QUIT TERM; exec 3>&2 2>/dev/null; (exec "$@" {stdin} 2>&3 3>&-); code=$?; '
    'trap "" HUP INT QUIT TERM; exec >&- 3>&-; echo $code >&0; read -r _'
)
_CREDENTIALS = struct.Struct("iII")
_LIBC = ctypes.CDLL(None)


class CannotExecuteError(Exception):
    """An error that is the job's own fault, with the exit code that a shell would give it."""

    def __init__(self, cwd: str, cause: OSError) -> None:
        super().__init__(f"Cannot start in {cwd}: {cause.strerror}.")
        self.exit_code = 127 if cause.errno == errno.ENOENT else 126


def _high_pipe_end(held: ExitStack) -> int:
    """Return the reading end of a pipe that we hold open, numbered above what shell scripts use."""
    reading, writing = os.pipe()
    held.callback(os.close, writing)
    try:
        return fcntl.fcntl(reading, fcntl.F_DUPFD_CLOEXEC, _TRIPWIRE_FROM)
    finally:
        os.close(reading)


def _arm(tripwire: int, group: int) -> None:
    """Have the kernel kill the command's process group when we die, even if the agent is dead too."""
    if sys.platform == "linux":
        fcntl.fcntl(tripwire, fcntl.F_SETOWN, -group)
        fcntl.fcntl(tripwire, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _limits_to_change(launch: Launch) -> dict[int, tuple[int, int]]:
    """Return the job's limits where they differ from ours. None goes above our own hard limit."""
    changes = {}
    for name, wanted in launch.get("ulimits", {}).items():
        soft, hard = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name.upper()}"))
        bounds = [each for each in (wanted, hard) if each not in (None, resource.RLIM_INFINITY)]
        if (limit := min(bounds, default=resource.RLIM_INFINITY)) != soft:
            changes[kind] = limit, hard
    return changes


def _before_exec(cwd: str, limits: dict[int, tuple[int, int]], more: Callable[[], None] | None) -> None:
    if more:
        more()
    # `cwd` was entered with our own rights. This enters it again with the user's.
    os.chdir(cwd)
    for kind, limit in limits.items():
        # macOS has ceilings of its own, below the hard limits that it reports.
        with suppress(ValueError):
            resource.setrlimit(kind, limit)


class GatedCommand:
    """A command held at a gate. On Linux a throwaway shell forks it, and dies to make it our child.

    A process inherits the `ru_maxrss` of the one that forked it, and a shell's is far below Python's.
    """

    _is_forked = sys.platform == "linux"
    _after_gate = 'exec "$@" {stdin}'

    def __init__(
        self,
        argv: list[str],
        launch: Launch,
        stdin: str | int,
        stdout: int,
        stderr: int,
        held: ExitStack,
        before_exec: Callable[[], None] | None = None,
    ) -> None:
        """Start the command at its gate. `held` is closed when the attempt is over."""
        # A shell drops the variables whose names it could not use itself.
        odd = [
            f"{name}={value}"
            for name, value in launch["env"].items()
            if not (name.isascii() and name.isidentifier())
        ]
        command = ["/usr/bin/env", *odd, *argv] if odd else argv
        self._gate, theirs = socket.socketpair()
        held.enter_context(self._gate)
        passed = [stdin] if isinstance(stdin, int) and stdin != stdout else []
        # A plain shell cannot name a descriptor above 9.
        file = f"/dev/fd/{stdin}" if isinstance(stdin, int) else stdin
        redirection = "<&1" if stdin == stdout else f"<{shlex.quote(file)}"
        script = f"{_GATE}; {self._after_gate.format(stdin=redirection)}"
        _adopt_orphans()
        if self._is_forked:
            # A subshell cannot say its own pid, so the kernel does.
            self._gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            script = f"({script}); exit"
        tripwire, uid, gid, groups = _high_pipe_end(held), None, None, None
        if user := launch.get("user"):
            uid, gid, *groups = user
        limits = _limits_to_change(launch)
        prepare = partial(_before_exec, launch["cwd"], limits, before_exec)
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", script, "mulligan", *command],
                env=launch["env"],
                cwd=launch["cwd"],
                umask=launch["umask"],
                stdin=theirs.fileno(),
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                pass_fds=[tripwire, *passed],
                user=uid,
                group=gid,
                extra_groups=groups,
                preexec_fn=prepare if user or limits or before_exec else None,
            )
            _arm(tripwire, self._shell.pid)
        except subprocess.SubprocessError:
            raise CannotExecuteError(
                launch["cwd"], OSError(errno.EACCES, os.strerror(errno.EACCES))
            ) from None
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.E2BIG, errno.ENAMETOOLONG):
                raise CannotExecuteError(launch["cwd"], error) from None
            raise
        finally:
            theirs.close()
            os.close(tripwire)
        ready, sender, _, _ = self._gate.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
        if not ready:
            raise ChildProcessError("the launcher could not fork")
        self.pid: int = _CREDENTIALS.unpack(sender[0][2])[0] if sender else self._shell.pid
        if self.pid != self._shell.pid:
            self._shell.kill()
            self._shell.wait()
        # From here on the monitor waits for every child, and `subprocess` must not.
        self._shell.returncode = 0

    def release(self) -> None:
        with self._gate:
            self._gate.sendall(b"\n")


class AttachedCommand(GatedCommand):
    """A command on a caller's streams. It is not forked again, as only a session's leader has a terminal."""

    _is_forked = False

    @classmethod
    def on(cls, streams: VisitStreams, argv: list[str], launch: Launch, held: ExitStack) -> Self:
        launch = launch | {"env": launch["env"] | streams.variables}
        prepare = partial(cls._prepare, has_terminal=streams.has_terminal)
        try:
            return cls(argv, launch, streams.stdin, streams.stdout, streams.stderr, held, prepare)
        finally:
            streams.close_theirs()

    @classmethod
    def _prepare(cls, *, has_terminal: bool) -> None:
        if has_terminal:
            take_terminal()


class KeptCommand(AttachedCommand):
    """A command under a keeper: a shell that adopts all that it leaves, and tells its exit code."""

    _after_gate = _KEEPER
    _exit_code: int | None = None

    @classmethod
    def _prepare(cls, *, has_terminal: bool) -> None:
        super()._prepare(has_terminal=has_terminal)
        _adopt_orphans()

    def release(self) -> None:
        self._gate.sendall(b"\n")

    def exit_code(self) -> int | None:
        if self._exit_code is None:
            try:
                self._exit_code = int(self._gate.recv(8, socket.MSG_DONTWAIT))
            except BlockingIOError:
                return None
            except (OSError, ValueError):
                # The keeper was killed, as by `kill -9 0`.
                self._exit_code = 128 + signal.SIGKILL
        return self._exit_code


def exit_code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
