"""Gets to a supervisor's door: directly on its machine, and from another through `srun` or `ssh`."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from mulligan.activities.node.files import door as door_module
from mulligan.activities.node.files.door import CallerPlace, Farewell
from mulligan.client.internal.jobs.conversation import Conversation
from mulligan.engine.attempt.inside import Door
from mulligan.engine.errors import UnavailableError
from mulligan.worker.pilots.slurm_commands import SlurmCommands, SlurmError

# Without `--unbuffered`, Slurm holds output back until a line is whole.
_SRUN_FLAGS = ("--overlap", "--nodes=1", "--ntasks=1", "--unbuffered", "--quiet", "--chdir=/", "--mpi=none")
# The terminal is the supervisor's to make, so this is a plain pipe, whatever ~/.ssh/config says.
_SSH_FLAGS = ("-T", "-oServerAliveInterval=30")
_PARTING_SECONDS = 2.0


async def enter_by(door: Door, command: Sequence[str], caller: CallerPlace | None = None) -> Farewell | None:
    """Run a command behind a door. Return None if the connection was lost before its end was known."""
    with _connection_to(door) as (connection, program):
        conversation = Conversation(connection.fileno())
        farewell = await conversation.hold(door.password, command, caller)
    if not (farewell or conversation.was_greeted):
        fix = f"`ssh {door.host} true` must work for you" if program == "ssh" else "Try again"
        raise UnavailableError(f"{program} did not get to the job on {door.host}, so nothing was run. {fix}.")
    return farewell


@contextmanager
def _connection_to(door: Door) -> Iterator[tuple[socket.socket, str]]:
    if direct := door_module.connect(door.socket, door.uid):
        with _shut_down_afterwards(direct):
            yield direct, "its socket"
        return
    program, (ours, theirs) = None, socket.socketpair()
    try:
        with _shut_down_afterwards(ours):
            with theirs:
                program, name = _start_bridge(door, theirs.fileno())
            yield ours, name
    finally:
        if program:
            with suppress(subprocess.TimeoutExpired):
                program.wait(_PARTING_SECONDS)
            program.terminate()


@contextmanager
def _shut_down_afterwards(connection: socket.socket) -> Iterator[None]:
    """End the connection, which closing does not while a thread has a copy."""
    with connection:
        try:
            yield
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)


def _start_bridge(door: Door, stream: int) -> tuple[subprocess.Popen[bytes], str]:
    bridge = [door.python, "-I", "-m", door_module.__name__, door.socket, str(door.uid)]
    if door.slurm_job:
        # Away from the cluster there is no `srun`, and `ssh` may still find a way.
        with suppress(SlurmError):
            srun, env = SlurmCommands(os.environ).to_start("srun")
            words = [srun, f"--jobid={door.slurm_job}", "--job-name=mulligan-shell", *_SRUN_FLAGS, *bridge]
            return subprocess.Popen(
                words, stdin=stream, stdout=stream, env=env, start_new_session=True
            ), "srun"
    if not (ssh := shutil.which("ssh")):
        raise UnavailableError(f"the job runs on {door.host}, and ssh is not on PATH. Install it.")
    if not re.fullmatch(r"[\w:][\w.:%-]*", door.host, re.ASCII):
        raise UnavailableError(f"the node's address {door.host!r} is no host's name. Correct its --address.")
    words = [ssh, *_SSH_FLAGS, "--", door.host, shlex.join(bridge)]
    return subprocess.Popen(words, stdin=stream, stdout=stream, preexec_fn=_ignore_keys), "ssh"


def _ignore_keys() -> None:
    """`ssh` stays on the terminal, to ask for a password. Ctrl-C there is for the command."""
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
