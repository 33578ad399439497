"""Holds a client to a rate of list calls. A production server allows ten a second, for all its clients."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from temporalio.client import (
    CountWorkflowsInput,
    Interceptor,
    ListWorkflowsInput,
    OutboundInterceptor,
    WorkflowExecutionAsyncIterator,
    WorkflowExecutionCount,
)


class ListRateLimit(Interceptor):
    def __init__(self, calls_a_second: int) -> None:
        self._latest: deque[float] = deque(maxlen=calls_a_second)
        self._in_line = asyncio.Lock()

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        return _LimitedCalls(next, self._take_turn)

    async def _take_turn(self) -> None:
        async with self._in_line:
            if len(self._latest) == self._latest.maxlen:
                await asyncio.sleep(self._latest[0] + 1 - time.monotonic())
            self._latest.append(time.monotonic())


class _LimitedCalls(OutboundInterceptor):
    def __init__(self, next: OutboundInterceptor, take_turn: Callable[[], Awaitable[None]]) -> None:
        super().__init__(next)
        self._take_turn = take_turn

    async def count_workflows(self, input: CountWorkflowsInput) -> WorkflowExecutionCount:
        await self._take_turn()
        return await super().count_workflows(input)

    def list_workflows(self, input: ListWorkflowsInput) -> WorkflowExecutionAsyncIterator:
        pages = super().list_workflows(input)
        fetch = pages.fetch_next_page

        async def fetch_in_turn(*, page_size: int | None = None) -> None:
            await self._take_turn()
            await fetch(page_size=page_size)

        # Each page is a call, and no interceptor sees those.
        pages.fetch_next_page = fetch_in_turn  # type: ignore[method-assign]
        return pages
