"""Shares what was last read among all open pages, so that ten of them cost Temporal as much as one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from mulligan.engine.errors import MulliganError

T = TypeVar("T")

FRESH_SECONDS, OVERDUE_SECONDS = 1.5, 5.0
_KEPT_SECONDS = 300.0
# What takes long to read is read less often, up to a point.
_REST_PER_SECOND_READ, _LONGEST_REST = 4, 30.0


@dataclass
class Reading(Generic[T]):
    """The latest answer to one question. After an error, `value` is still the one before it."""

    value: T | None = None
    error: MulliganError | None = None
    read_at: float | None = None
    _asked_at: float = 0
    _fresh_until: float = 0
    # How long the last two answers took. The shorter is the usual time, since one may have met an outage.
    _took: tuple[float, ...] = ()
    _task: asyncio.Task[None] | None = field(default=None, repr=False)
    _forgetting: asyncio.TimerHandle | None = field(default=None, repr=False)

    @property
    def seconds_waited(self) -> float:
        """How long the question has been open, or 0 if it is answered."""
        return time.monotonic() - self._asked_at if self._task and not self._task.done() else 0

    @property
    def is_stale(self) -> bool:
        """Whether the value is an earlier answer, because the latest has failed or is overdue."""
        is_overdue = self.seconds_waited > OVERDUE_SECONDS + 2 * min(self._took, default=0)
        return self.value is not None and (bool(self.error) or is_overdue)

    async def _read(self, read: Callable[[], Awaitable[T]], fresh: float) -> None:
        asked_at = time.time()
        try:
            self.value, self.error, self.read_at = await read(), None, asked_at
        except MulliganError as error:
            self.error, rest = error, FRESH_SECONDS
        else:
            self._took = (*self._took[-1:], time.monotonic() - self._asked_at)
            usual = min(self._took) if self._took[1:] else 0
            rest = max(fresh, min(usual * _REST_PER_SECOND_READ, _LONGEST_REST))
        self._fresh_until = time.monotonic() + rest


class Readings:
    def __init__(self) -> None:
        self._by_question: dict[Hashable, Reading[Any]] = {}
        self._changed_at = 0.0

    def latest(self, question: Hashable) -> Any:
        return found.value if (found := self._by_question.get(question)) else None

    async def get(
        self, question: Hashable, read: Callable[[], Awaitable[T]], *, fresh: float, patience: float
    ) -> Reading[T]:
        """Read again unless the answer is fresh, and wait until the question has been open for `patience`."""
        reading: Reading[T] = self._by_question.setdefault(question, Reading())
        if reading._forgetting:
            reading._forgetting.cancel()
        reading._forgetting = asyncio.get_running_loop().call_later(
            _KEPT_SECONDS, self._by_question.pop, question
        )
        is_stale = time.monotonic() >= reading._fresh_until or reading._asked_at < self._changed_at
        if not reading._task or (reading._task.done() and is_stale):
            reading._asked_at = time.monotonic()
            reading._task = asyncio.create_task(reading._read(read, fresh))
        task = reading._task
        await asyncio.wait([task], timeout=max(patience - reading.seconds_waited, 0))
        if task.done():
            task.result()
        return reading

    def note_change(self) -> None:
        """Have everything read again, after the user has changed something."""
        self._changed_at = time.monotonic()
