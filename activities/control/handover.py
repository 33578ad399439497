"""Gives a grant straight to a job that is still posting its ask in this process.

That saves the job a signal, a timer and a workflow task. A grant lost with its task is asked for again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from mulligan.engine.pool.messages import Answer, Ask, Grant

# Under the 8 s at which the worker would have to renew the job's workflow task.
_PATIENCE = 5.0


class Handover:
    def __init__(self) -> None:
        self._askers: dict[str, asyncio.Future[Grant | None]] = {}
        # Only the pool's own worker can end a wait whose answer went by signal, so jobs wait only there.
        self._is_pool_here = False

    async def ask(self, ask: Ask, post: Callable[[Ask], Awaitable[None]]) -> Grant | None:
        if ask.job in self._askers or not self._is_pool_here:
            await post(ask)
            return None
        answer = self._askers[ask.job] = asyncio.Future[Grant | None]()
        try:
            await post(ask.but(is_awaited=True))
            await asyncio.wait([answer], timeout=_PATIENCE)
        finally:
            del self._askers[ask.job]
        if answer.done():
            return answer.result()
        self._is_pool_here = False
        return None

    def takes(self, answer: Answer) -> bool:
        """End a job's wait, and return whether it took a grant. Any other answer goes by signal."""
        grant = answer if isinstance(answer, Grant) else None
        return self._answer(answer.job, grant) and grant is not None

    def release(self, jobs: Iterable[str]) -> None:
        """End these jobs' waits. The pool calls this as a local activity, which shows where it runs."""
        self._is_pool_here = True
        for job in jobs:
            self._answer(job, None)

    def end(self) -> None:
        """End all waits, since the pool's next run may be in another worker."""
        self.release(list(self._askers))
        self._is_pool_here = False

    def _answer(self, job: str, grant: Grant | None) -> bool:
        if (asker := self._askers.get(job)) is None or asker.done():
            return False
        asker.set_result(grant)
        return True
