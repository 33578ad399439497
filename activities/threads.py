"""Runs calls that may hang, such as those on a network folder, away from the loop that renews leases."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mulligan.engine.spec.durations import format_duration

_RETRY_INTERVAL = 0.02

T = TypeVar("T")


class DaemonThreads:
    """A bounded set of threads. One that hangs keeps its place, but never holds up the process's exit."""

    def __init__(self, most: int) -> None:
        self._places = threading.BoundedSemaphore(most)

    async def call(self, work: Callable[[], T]) -> T:
        while not self._places.acquire(blocking=False):
            await asyncio.sleep(_RETRY_INTERVAL)
        answer: Future[T] = Future()
        answer.set_running_or_notify_cancel()
        try:
            threading.Thread(target=self._run, args=(work, answer), daemon=True).start()
        except RuntimeError as error:
            self._places.release()
            raise OSError(str(error)) from None
        return await asyncio.wrap_future(answer)

    async def call_within(self, seconds: float, what: str, work: Callable[[], T]) -> T:
        """Call with a time limit, or raise `TimeoutError`, an `OSError`. The work may still be done."""
        try:
            async with asyncio.timeout(seconds) as limit:
                return await self.call(work)
        except TimeoutError:
            if not limit.expired():
                raise
            raise TimeoutError(f"{what} did not answer in {format_duration(seconds)}") from None

    def _run(self, work: Callable[[], T], answer: Future[T]) -> None:
        try:
            answer.set_result(work())
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._places.release()
