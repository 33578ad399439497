"""Replaces a pool's own workflows when they have ended, keep failing, or are of an older revision."""

import asyncio
import logging
from typing import NoReturn

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.control.pool_runs import replace_if_due
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.revision import REVISION, is_failing

_INTERVAL = 3.0

log = logging.getLogger(__name__)


class PoolMonitor:
    def __init__(self, client: Client, pool: str) -> None:
        self._client, self._pool = client, pool
        self._last_run, self._was_reset = "", False

    async def keep_checking(self) -> NoReturn:
        while True:
            await asyncio.sleep(_INTERVAL)
            await self.check()

    async def check(self) -> None:
        with logging_failures("Could not check on the pool", RPCError):
            await self._check_config()
            await self._check_pool()

    async def _check_config(self) -> None:
        """All its state is in its memo."""
        if not (run := await rpc.describe(self._client, names.config_id(self._pool))):
            return
        if is_wedged := rpc.is_going(run) and is_failing(run.raw_description.pending_workflow_task.attempt):
            handle = self._client.get_workflow_handle(run.id, run_id=run.run_id)
            await rpc.if_open(handle.terminate(reason="Replaced, because it keeps failing."))
        if is_wedged or not rpc.is_going(run):
            log.warning(
                "Workflow %s %s. Starting it again.", run.id, "keeps failing" if is_wedged else "was ended"
            )
            await PoolClient(self._client, self._pool).open_config()

    async def _check_pool(self) -> None:
        if not (run := await rpc.describe(self._client, names.pool_id(self._pool))):
            return
        if run.run_id != self._last_run:
            start = await rpc.start_of(self._client, run.id, run.run_id)
            self._last_run, self._was_reset = (
                run.run_id,
                start.original_execution_run_id not in ("", run.run_id),
            )
            if names.revision_of(run.task_queue) > REVISION:
                log.warning(
                    "Pool %s is of a newer revision. Upgrade or stop this control worker.", self._pool
                )
        await replace_if_due(self._client, self._pool, run, was_reset=self._was_reset)
