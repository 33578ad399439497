"""Lends this process's terminal to a command elsewhere, and makes the one that stands for it there."""

import fcntl
import os
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

# Python has no name for it. With it, the erase key takes a whole character.
_IUTF8 = 0o40000


def may_read_input() -> bool:
    """Whether standard input is open, and not a terminal that would stop us in the background."""
    # If it was closed at our start, its number has since gone to something else.
    if sys.__stdin__ is None:
        return False
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return True


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and may_read_input()


def window(descriptor: int = 1) -> list[int]:
    columns, rows = os.get_terminal_size(descriptor)
    return [rows, columns]


def set_window(descriptor: int, size: list[int]) -> None:
    with suppress(OSError, ValueError, OverflowError, termios.error):
        termios.tcsetwinsize(descriptor, (size[0], size[1]))


def open_terminal(size: list[int]) -> tuple[int, int]:
    """Make a terminal for a command. Return our end, and the command's."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    termios.tcsetattr(theirs, termios.TCSANOW, [modes[0] | _IUTF8, *modes[1:]])
    set_window(ours, size)
    return ours, theirs


def take_terminal() -> None:
    """In a new session's leader, make standard output the terminal whose keys send it signals."""
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)


@contextmanager
def raw_terminal() -> Iterator[None]:
    """Pass every key on, those that were typed ahead too."""
    modes = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)


@contextmanager
def taking_signals(numbers: Iterable[int], take: Callable[[int], None]) -> Iterator[None]:
    """Keep these signals from the event loop, which would cancel the command. Ignored ones stay so."""
    wakeup = signal.set_wakeup_fd(-1)
    before = {
        each: signal.signal(each, lambda number, _: take(number))
        for each in numbers
        if signal.getsignal(each) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
