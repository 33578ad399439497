"""Gives a grant straight to a job that is still posting its ask in this process.

That saves the job a signal, a timer and a workflow task. A grant lost with its task is asked for again.
"""

import asyncio
from collections.abc import Awaitable, Callable

from mulligan.engine.pool.messages import Answer, Ask, Grant

# Under the 8 s at which the worker would have to renew the job's workflow task.
_PATIENCE = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 3600.0
_SUCCESSES_TO_RESET_PAUSE = 200


class Handover:
    def __init__(self) -> None:
        self._askers: dict[str, asyncio.Future[Grant | None]] = {}
        # With several control workers the answer often goes through another, and waiting only delays it.
        self._paused_until, self._pause, self._answered = 0.0, _FIRST_PAUSE, 0

    async def ask(self, ask: Ask, post: Callable[[Ask], Awaitable[None]]) -> Grant | None:
        loop = asyncio.get_running_loop()
        if ask.job in self._askers or loop.time() < self._paused_until:
            await post(ask)
            return None
        answer = self._askers[ask.job] = loop.create_future()
        try:
            await post(ask.but(is_awaited=True))
            await asyncio.wait([answer], timeout=_PATIENCE)
        finally:
            del self._askers[ask.job]
        self._note(loop.time(), was_answered=answer.done())
        return answer.result() if answer.done() else None

    def takes(self, answer: Answer) -> bool:
        """Any answer but a grant goes by signal, and only ends the job's wait."""
        grant = answer if isinstance(answer, Grant) else None
        return self._answer(answer.job, grant) and grant is not None

    def release(self, job: str) -> None:
        self._answer(job, None)

    def _answer(self, job: str, grant: Grant | None) -> bool:
        if (asker := self._askers.get(job)) is None or asker.done():
            return False
        asker.set_result(grant)
        return True

    def _note(self, now: float, *, was_answered: bool) -> None:
        self._answered = self._answered + 1 if was_answered else 0
        if self._answered >= _SUCCESSES_TO_RESET_PAUSE:
            self._pause = _FIRST_PAUSE
        elif not was_answered and now >= self._paused_until:
            self._paused_until, self._pause = now + self._pause, min(self._pause * 2, _LONGEST_PAUSE)
