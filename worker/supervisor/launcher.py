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
from contextlib import ExitStack, suppress
from functools import partial

from mulligan.activities.node.files.attempt_dir import Launch

_PR_SET_CHILD_SUBREAPER = 36
_TRIPWIRE_FROM = 200
_GATE = 'echo >&0; read -r _ || exit; exec "$@"'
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


def _limits_to_change(launch: Launch) -> dict[int, tuple[int, int]]:
    """Return the job's limits where they differ from ours. None goes above our own hard limit."""
    changes = {}
    for name, wanted in launch.get("ulimits", {}).items():
        soft, hard = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name.upper()}"))
        bounds = [each for each in (wanted, hard) if each not in (None, resource.RLIM_INFINITY)]
        if (limit := min(bounds, default=resource.RLIM_INFINITY)) != soft:
            changes[kind] = limit, hard
    return changes


def _before_exec(cwd: str, limits: dict[int, tuple[int, int]]) -> None:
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

    def __init__(
        self, argv: list[str], launch: Launch, stdin: str, stdout: int, stderr: int, held: ExitStack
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
        script = f"{_GATE} <{shlex.quote(stdin)}"
        if sys.platform == "linux":
            _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            # A subshell cannot say its own pid, so the kernel does.
            self._gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            script = f"({script}); exit"
        tripwire, uid, gid, groups = _high_pipe_end(held), None, None, None
        if user := launch.get("user"):
            uid, gid, *groups = user
        limits = _limits_to_change(launch)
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
                pass_fds=[tripwire],
                user=uid,
                group=gid,
                extra_groups=groups,
                preexec_fn=partial(_before_exec, launch["cwd"], limits) if user or limits else None,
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

    def release(self) -> None:
        with self._gate:
            self._gate.sendall(b"\n")


def exit_code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code
