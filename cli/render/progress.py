"""How far a command has come: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from mulligan.cli.render.terminal import tell
from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State

SECONDS_BETWEEN_LINES = 10.0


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
    """An array counts as its jobs."""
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
