"""Concurrent tasks whose failures are never lost: each is raised to whoever started the task, or logged."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

_CALLS_AT_ONCE = 12
_RESTART_SECONDS = 5.0

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger(__name__)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Open a `TaskGroup` that raises its first error as it is, so that callers can catch it by type."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


@asynccontextmanager
async def background(*work: Coroutine[Any, Any, object]) -> AsyncIterator[list[asyncio.Task[object]]]:
    """Run the work beside the body. If any of it fails, cancel the body and raise that error."""
    async with task_group() as group:
        tasks = [group.create_task(each) for each in work]
        yield tasks
        for task in tasks:
            task.cancel()


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Return or raise as the first coroutine to finish does, and cancel the rest."""
    async with background(*work) as tasks:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


async def for_each(
    items: Iterable[T], call: Callable[[T], Awaitable[R]], at_once: int = _CALLS_AT_ONCE
) -> list[R]:
    """Call for each item in order, a few at a time, and return the results. The first error ends all."""
    results: dict[int, R] = {}
    remaining = enumerate(items)

    async def work() -> None:
        for position, item in remaining:
            results[position] = await call(item)

    async with task_group() as group:
        for _ in range(at_once):
            group.create_task(work())
    return [results[position] for position in range(len(results))]


async def restart_on_failure(what: str, task: Callable[[], Awaitable[T]], *fatal: type[Exception]) -> T:
    """Run a task again whenever it fails, since that is no reason to stop the process that runs jobs."""
    while True:
        try:
            return await task()
        except fatal:
            raise
        except Exception:
            log.exception("%s failed, and starts again in %g s.", what, _RESTART_SECONDS)
        await asyncio.sleep(_RESTART_SECONDS)


@contextmanager
def logging_failures(what: str, *kinds: type[Exception], level: int = logging.WARNING) -> Iterator[None]:
    """Suppress these kinds of error, and log each one."""
    try:
        yield
    except kinds as error:
        log.log(level, "%s: %s", what, str(error) or type(error).__name__)
