"""Lets a command go on in the background once it is ready."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

# Lets the starter return. What the command writes from then on goes to the given log.
Release = Callable[[Path], None]


def detach() -> Release:
    """Fork, and return in the child, which has the caller's streams until released. No thread may run yet."""
    inherited = _inherited_descriptors()
    waits, tells = os.pipe()
    if child := os.fork():
        os.close(tells)
        _exit_when_released(child, waits)
    os.close(waits)
    os.setsid()

    def release(log: Path) -> None:
        with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:
            for stream, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(stream.fileno(), descriptor)
        for descriptor in inherited:
            os.close(descriptor)
        os.chdir("/")
        os.write(tells, b"1")
        os.close(tells)

    return release


def starters() -> list[int]:
    """Return the command that started this process, and the one that waits for it if it is detaching."""
    with suppress(psutil.Error):
        client = psutil.Process(os.getppid())
        if (waiter := client.parent()) and waiter.cmdline() == client.cmdline():
            return [client.pid, waiter.pid]
    return [os.getppid()]


def _inherited_descriptors() -> list[int]:
    """List the inherited descriptors. Whoever reads a pipe among them waits while we keep it open."""
    found = []
    for descriptor in (int(each.name) for each in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _exit_when_released(child: int, pipe: int) -> NoReturn:
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    if os.read(pipe, 1) and not received:
        sys.exit(0)
    # The child is never reaped here, so its pid cannot become another's while we may signal it.
    ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert ended
    if received:
        sys.exit(128 + received[0])
    sys.exit(ended.si_status if ended.si_code == os.CLD_EXITED else 128 + ended.si_status)
