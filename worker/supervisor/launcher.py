"""Starts a command, held at a gate until it is under its limit."""

import ctypes
import errno
import os
import re
import socket
import subprocess
import sys

from mulligan.activities.attempt_dir import Launch

_PR_SET_CHILD_SUBREAPER = 36
_GATE = 'echo $$ >&0; read -r _ || exit; exec "$@" </dev/null'
_HAS_SUBREAPER = sys.platform == "linux"


class CannotExecuteError(Exception):
    """The job's own fault, with the exit code that a shell would give it."""

    def __init__(self, cwd: str, cause: OSError) -> None:
        super().__init__(f"Cannot start in {cwd}: {cause.strerror}.")
        self.exit_code = 127 if cause.errno == errno.ENOENT else 126


class GatedCommand:
    """On Linux a throwaway shell forks the command, and dies to make it our child.

    A process inherits the `ru_maxrss` of the one that forked it, and a shell's is far below Python's.
    """

    def __init__(self, argv: list[str], launch: Launch, stdout: int, stderr: int) -> None:
        # A shell drops the variables whose names it could not use itself.
        odd = [
            f"{name}={value}"
            for name, value in launch["env"].items()
            if not re.fullmatch(r"(?a)(?!\d)\w+", name)
        ]
        command = ["/usr/bin/env", *odd, *argv] if odd else argv
        if _HAS_SUBREAPER:
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            shell = ["/bin/sh", "-c", '/bin/sh -c "$0" mulligan "$@"; exit', _GATE]
        else:
            shell = ["/bin/sh", "-c", _GATE, "mulligan"]
        self._gate, theirs = socket.socketpair()
        try:
            self._shell = subprocess.Popen(
                [*shell, *command],
                env=launch["env"],
                cwd=launch["cwd"],
                umask=launch["umask"],
                stdin=theirs.fileno(),
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.E2BIG, errno.ENAMETOOLONG):
                raise CannotExecuteError(launch["cwd"], error) from None
            raise
        finally:
            theirs.close()
        with self._gate.makefile("rb") as reader:
            line = reader.readline()
        if not line:
            raise ChildProcessError("the launcher could not fork")
        self.pid = int(line)
        if _HAS_SUBREAPER:
            self._shell.kill()
            self._shell.wait()

    def release(self) -> None:
        with self._gate:
            self._gate.sendall(b"\n")


def exit_code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code
