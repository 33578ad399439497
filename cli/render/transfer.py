"""How many bytes of a transfer are done: a bar on a terminal, and elsewhere a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mulligan.cli.render.progress import SECONDS_BETWEEN_LINES
from mulligan.cli.render.terminal import tell

Show = Callable[[int, int], None]


def describe_bytes(size: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> power:
            return f"{size / (1 << power):.1f} {unit}"
    return "1 byte" if size == 1 else f"{size} bytes"


@contextmanager
def transfer_meter(verb: str) -> Iterator[Show]:
    """Any thread may call it, even after its end. Nothing shows until it is called."""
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
