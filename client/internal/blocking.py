"""Runs coroutines for callers that block."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Start the process's loop in a thread, since a notebook's own already runs one. A fork loses threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mulligan", daemon=True).start()
    return loop


def in_background(call: Awaitable[T]) -> Future[T]:
    async def awaited() -> T:
        return await call

    return asyncio.run_coroutine_threadsafe(awaited(), _loop(os.getpid()))


def block(call: Awaitable[T]) -> T:
    running = in_background(call)
    try:
        return running.result()
    finally:
        running.cancel()
