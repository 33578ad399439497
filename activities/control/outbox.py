"""Turns many jobs' messages into few signals."""

import asyncio
from collections.abc import Awaitable, Callable, Sized
from typing import Generic, TypeVar

from pydantic import BaseModel

from mulligan.engine.model import first_batch

SIGNAL_INTERVAL = 0.2
SIGNALS_AHEAD = 10
_MOST_MESSAGES = 500
# A signal costs its recipient about ten events, so under load it waits for as long as more keeps coming.
_BUSY_BATCH, _FULL_BATCH = 3, 30
_GLANCE, _LULL, _LINGER = 0.01, 0.04, 0.8

M = TypeVar("M", bound=BaseModel)


async def _gather(waiting: Sized, clock: Callable[[], float], deadline: float) -> None:
    gathered, lull_at = len(waiting), clock() + _LULL
    while gathered < _FULL_BATCH and clock() < min(lull_at, deadline):
        await asyncio.sleep(_GLANCE)
        if len(waiting) > gathered:
            gathered, lull_at = len(waiting), clock() + _LULL


class Outbox(Generic[M]):
    """A batcher that signals each recipient once an interval, and may be a few signals ahead of that pace.

    So a lone short job waits for none of its messages, and nor do the first few jobs of an array.
    """

    def __init__(self, send: Callable[[str, list[M]], Awaitable[object]]) -> None:
        self._send = send
        self._waiting: dict[str, list[tuple[M, asyncio.Future[None]]]] = {}
        # When each recipient's signals so far will have been paid for.
        self._paid_at: dict[str, float] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def post(self, recipient: str, message: M) -> None:
        """Add a message to its recipient's next batch, and return once it is durable."""
        sent = asyncio.get_running_loop().create_future()
        if recipient not in self._waiting:
            self._waiting[recipient] = []
            sender = asyncio.create_task(self._send_all(recipient))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        self._waiting[recipient].append((message, sent))
        await sent

    async def _send_all(self, recipient: str) -> None:
        waiting, clock = self._waiting[recipient], asyncio.get_running_loop().time
        self._paid_at = {name: time for name, time in self._paid_at.items() if time > clock()}
        while waiting:
            self._paid_at[recipient] = max(self._paid_at.get(recipient, 0), clock()) + SIGNAL_INTERVAL
            next_at = max(self._paid_at[recipient] - SIGNALS_AHEAD * SIGNAL_INTERVAL, clock())
            messages, failure = [waiting[0][0]], None
            try:
                messages = first_batch((message for message, _ in waiting), _MOST_MESSAGES)
                await self._send(recipient, messages)
            except Exception as error:
                failure = error
            for _, sent in waiting[: len(messages)]:
                if sent.done():
                    continue
                if failure:
                    sent.set_exception(failure)
                else:
                    sent.set_result(None)
            del waiting[: len(messages)]
            await asyncio.sleep(next_at - clock())
            if len(messages) >= _BUSY_BATCH:
                await _gather(waiting, clock, next_at + _LINGER)
        del self._waiting[recipient]
