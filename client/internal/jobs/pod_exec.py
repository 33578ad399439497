"""Reaches the inside of a pod through the user's own `kubectl`, with their rights in the cluster."""

import asyncio
import os
import re
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from mulligan.activities.node.files import terminals
from mulligan.activities.node.files.door import PIECE, Farewell, write_whole
from mulligan.activities.node.files.redaction import masked_in
from mulligan.engine.attempt.inside import PodPlace, Process
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.words import printable

# `kubectl` also exits with 0 when it loses its connection. So success travels as a rarely used status.
_SUCCESS = 213
_TELLING = (
    f'trap : INT QUIT; (exec "$@"); code=$?; case $code in 0) exit {_SUCCESS};; '
    f"{_SUCCESS}) exit {_SUCCESS + 1};; esac; exit $code"
)
# Its last words, if it has heard of a status other than 0.
_HEARD = b"command terminated with exit code "
_LAST_WORDS = re.compile(re.escape(_HEARD) + rb"([0-9]{1,3})\r?\n\Z")
# NUL ends each field: the secrets, the uptime, and then each other process's `stat` and arguments.
_LISTING = """
for name; do eval "printf '%s\\\\0' \\"\\${$name}\\""; done
read -r up _ </proc/uptime; printf '%s\\0' "$up"
for each in /proc/[0-9]*; do
  [ "$each" = "/proc/$$" ] || printf '%s\\0%s\\0' "$(cat "$each/stat")" "$(tr '\\0' ' ' <"$each/cmdline")"
done 2>/dev/null
printf end
"""
_STATES = {"R": "running", "S": "sleeping", "D": "disk-sleep", "T": "stopped", "Z": "zombie"}
_TICKS_A_SECOND, _PAGE_BYTES = 100, 4096


def _kubectl(pod: PodPlace, flags: Sequence[str], command: Sequence[str]) -> list[str]:
    if not (program := shutil.which("kubectl")):
        raise InputError(f"the job runs in the pod {pod.name}, and kubectl is not on PATH. Install it.")
    place = [f"--namespace={pod.namespace}", f"--container={pod.container}", f"pod/{pod.name}"]
    return [program, "exec", *flags, *place, "--", *command]


async def enter_pod(pod: PodPlace, command: Sequence[str]) -> Farewell | None:
    """Run a command in a pod. Return None unless `kubectl` has heard how it ended."""
    flags = [
        "--quiet",
        *["--stdin"] * terminals.may_read_input(),
        *["--tty"] * terminals.has_terminal(),
    ]
    words = _kubectl(pod, flags, ["/bin/sh", "-c", _TELLING, "mulligan", *command])
    process, held = await asyncio.create_subprocess_exec(*words, stderr=PIPE), b""
    try:
        assert process.stderr
        while data := await process.stderr.read(PIECE):
            start = _start_of_last_words(held := held + data)
            write_whole(2, held[:start])
            held = held[start:]
        status = await process.wait()
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
    if (heard := _LAST_WORDS.match(held)) and int(heard[1]) == status:
        return Farewell(exit_code=0 if status == _SUCCESS else status, message=None)
    write_whole(2, held)
    return Farewell(exit_code=128 + signal.SIGPIPE, message=None) if status == -signal.SIGPIPE else None


def _start_of_last_words(errors: bytes) -> int:
    """Find where an end of the text begins that may yet turn out to be `kubectl`'s own."""
    for start in range(max(len(errors) - len(_HEARD) - 5, 0), len(errors)):
        if _HEARD.startswith(errors[start : start + len(_HEARD)]):
            return start
    return len(errors)


async def processes_in(pod: PodPlace) -> list[Process]:
    names = [each for each in pod.secret_variables if each.isascii() and each.isidentifier()]
    words = _kubectl(pod, [], ["/bin/sh", "-c", _LISTING, "mulligan", *names])
    process = await asyncio.create_subprocess_exec(*words, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    listing, errors = await process.communicate()
    *fields, end = os.fsdecode(listing).split("\0")
    if end != "end":
        said = errors.decode(errors="replace").strip() or "the connection was lost"
        raise UnavailableError(f"kubectl could not list the processes of the pod {pod.name}: {said}")
    secrets, (uptime, *rest) = fields[: len(names)], fields[len(names) :]
    return [
        _process(stat, masked_in(secrets, arguments).strip(), float(uptime))
        for stat, arguments in zip(rest[::2], rest[1::2], strict=True)
        if stat
    ]


def _process(stat: str, command: str, uptime: float) -> Process:
    head, _, tail = stat.rpartition(")")
    (pid, _, name), (state, *numbers) = head.partition(" ("), tail.split()
    return Process(
        pid=int(pid),
        parent_pid=int(numbers[0]),
        state=_STATES.get(state, "other"),
        cpu_seconds=(int(numbers[10]) + int(numbers[11])) / _TICKS_A_SECOND,
        memory_bytes=int(numbers[20]) * _PAGE_BYTES,
        elapsed_seconds=round(max(uptime - int(numbers[18]) / _TICKS_A_SECOND, 0)),
        command=printable(command or f"[{name}]").replace("\n", "\\n"),
    )
