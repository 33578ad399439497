"""How far a command has come: a bar on a terminal, and elsewhere a line now and then."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from mulligan.cli.render.terminal import tell
from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.words import count

SECONDS_BETWEEN_LINES = 10.0
Show = Callable[[int, int], None]


class Meter(Protocol):
    def __call__(self, done: int, total: int, note: str = "") -> None: ...


@contextmanager
def meter(verb: str) -> Iterator[Meter]:
    if not sys.stderr.isatty():
        yield _Lines(verb)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda done, total, note="": bar.update(
            task, completed=done, total=total, description=verb + note
        )


class _Lines:
    def __init__(self, verb: str) -> None:
        self._verb, self._told, self._told_at = verb, 0, time.monotonic()

    def __call__(self, done: int, total: int, note: str = "") -> None:
        if self._told != done < total and time.monotonic() - self._told_at >= SECONDS_BETWEEN_LINES:
            self._told, self._told_at = done, time.monotonic()
            tell(f"{done} of {total} jobs {self._verb}{note}.")


def states_in(record: Record) -> Counter[State]:
    """Count a record's jobs by state. An array counts as its jobs."""
    if not isinstance(record, ArrayRecord):
        return Counter([record.state])
    ended = Counter(
        {State.SUCCEEDED: record.succeeded, State.FAILED: record.failed, State.CANCELLED: record.cancelled}
    )
    return ended + Counter({State.QUEUED: record.size - ended.total()})


class ProgressTally:
    def __init__(self, jobs: int, show: Meter) -> None:
        self._states = Counter({State.QUEUED: jobs})
        self._seen: dict[str, Counter[State]] = {}
        self._show = show

    def see(self, record: Record) -> None:
        self._states.subtract(self._seen.get(record.id, [State.QUEUED]))
        self._seen[record.id] = states_in(record)
        self._states.update(self._seen[record.id])
        ended, failed = (
            sum(number for state, number in self._states.items() if state.is_final),
            self._states[State.FAILED],
        )
        self._show(ended, self._states.total(), f", {failed} failed" if failed else "")


def describe_bytes(size: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return "1 byte" if size == 1 else f"{size} bytes"


@contextmanager
def transfer_meter(verb: str) -> Iterator[Show]:
    """Yield a function that shows progress once called. Any thread may call it, even after the end."""
    lock, shown = threading.Lock(), ExitStack()
    draw: Show | None = None

    def show(done: int, total: int) -> None:
        nonlocal draw
        with lock:
            draw = draw or (shown.enter_context(_bar(verb)) if sys.stderr.isatty() else _lines(verb))
            draw(done, total)

    try:
        yield show
    finally:
        with lock:
            draw = lambda _done, _total: None  # noqa: E731
            shown.close()


@contextmanager
def _bar(verb: str) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), DownloadColumn(binary_units=True), TextColumn(verb), TimeElapsedColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(verb: str) -> Show:
    told_at = time.monotonic()

    def draw(done: int, total: int) -> None:
        nonlocal told_at
        if done < total and time.monotonic() - told_at >= SECONDS_BETWEEN_LINES:
            told_at = time.monotonic()
            tell(f"{describe_bytes(done)} of {describe_bytes(total)} {verb}.")

    return draw


def describe_files(files: int, size: int) -> str:
    return f"{count(files, 'file')}, {describe_bytes(size)}"
