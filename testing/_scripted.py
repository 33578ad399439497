"""A node whose attempts follow a script, in place of processes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from temporalio import activity
from temporalio.client import Client

from mulligan.activities import calls
from mulligan.engine import names
from mulligan.engine.job.orders import AttemptId, Order, Outcome, StopOrder
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.quantities import MEMORY


@dataclass(frozen=True)
class Behaviour:
    """What one attempt does. With no ending, it runs until it is stopped or released."""

    ending: Ending | None = Ending.EXITED
    exit_code: int | None = 0
    needs_memory: int = 0


Script = Callable[[Order], Behaviour]


class ScriptedAttempts:
    def __init__(self, client: Client, script: Script) -> None:
        self._client = client
        self._script = script
        self._endings: dict[AttemptId, asyncio.Future[Ending]] = {}
        self.orders: list[Order] = []

    def release(self, attempt: AttemptId, ending: Ending = Ending.EXITED) -> None:
        if not self._ending(attempt).done():
            self._ending(attempt).set_result(ending)

    def _ending(self, attempt: AttemptId) -> asyncio.Future[Ending]:
        return self._endings.setdefault(attempt, asyncio.get_running_loop().create_future())

    @activity.defn(name=names.STOP_ATTEMPT)
    async def stop(self, order: StopOrder) -> None:
        self.release(order.id, order.ending)

    @activity.defn(name=names.RUN_ATTEMPT)
    async def run(self, order: Order) -> Outcome:
        self.orders.append(order)
        behaviour, limit = self._script(order), order.resources[MEMORY]
        ending, exit_code = behaviour.ending, behaviour.exit_code
        if behaviour.needs_memory > limit:
            ending, exit_code = Ending.OOM, 137
        elif ending is None:
            ending = await asyncio.shield(self._ending(order.id))
        categories = (await calls.read_config(self._client, order.pool)).categories_at(order.config_version)
        return Outcome(
            ending=ending,
            failure=categorize(ending, exit_code, "", categories),
            exit_code=exit_code,
            peak_memory=min(behaviour.needs_memory, limit) or None,
        )
