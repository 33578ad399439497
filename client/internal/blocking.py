"""Runs coroutines for callers that block."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """In a thread of its own, since a notebook's thread already runs one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mulligan", daemon=True).start()
    return loop


def in_background(call: Awaitable[T]) -> Future[T]:
    async def awaited() -> T:
        return await call

    return asyncio.run_coroutine_threadsafe(awaited(), _loop())


def block(call: Awaitable[T]) -> T:
    running = in_background(call)
    try:
        return running.result()
    finally:
        running.cancel()
