"""The processes that a command leaves running when it exits."""

from collections import Counter
from contextlib import suppress

import psutil

from mulligan.engine.words import printable

LONGEST_WAIT = 5.0
_MOST_NAMES = 5
_LONGEST_NAME = 40


def names_of(pids: list[int]) -> list[str]:
    """Return the processes' names, but never their arguments, which may hold secrets and reach Temporal."""
    names = []
    for pid in pids:
        with suppress(psutil.Error):
            names.append(psutil.Process(pid).name())
    return names


def describe_killed(names: list[str], waited: float) -> str:
    counts = Counter(printable(name[:_LONGEST_NAME]).replace("\n", " ") for name in names)
    listed = [name if number == 1 else f"{name} ({number})" for name, number in counts.items()]
    shown = ", ".join(listed[:_MOST_NAMES]) + (" and others" if len(listed) > _MOST_NAMES else "")
    return (
        f"Killed what the command left running, {waited:.0f}s after it exited: {shown}. "
        "What that was writing may be cut short. Have the command wait for it, or stop it."
    )
