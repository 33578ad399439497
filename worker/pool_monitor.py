"""Replaces a pool's own workflows when they have ended, keep failing, or are of an older revision."""

import asyncio
import logging
from collections.abc import Callable

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError

from mulligan.activities.control.pool_runs import replace_if_due, start_pool
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.stored_config import config_in
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.revision import REVISION, is_failing
from mulligan.engine.pool.snapshot import PoolStart
from mulligan.engine.protocol import PROTOCOL
from mulligan.engine.spec.config import Config

_INTERVAL = 3.0

log = logging.getLogger(__name__)


class PoolMonitor:
    def __init__(self, client: Client, pool: str, on_config: Callable[[Config], None]) -> None:
        self._client, self._pool, self._on_config = client, pool, on_config
        self._config_seen_at: tuple[str, int] | None = None
        self._last_seen: WorkflowExecutionDescription | None = None
        self._was_reset = self._was_restored = False

    async def check_until_restore(self) -> None:
        """Check the pool at intervals until the database goes back. The next check then replaces it."""
        while True:
            await asyncio.sleep(_INTERVAL)
            with logging_failures("Could not check on the pool", RPCError):
                if await self._has_gone_back():
                    log.warning(
                        "Temporal's database has gone back, or the pool's run was deleted. "
                        "Dropping the cached workflows."
                    )
                    self._last_seen, self._was_restored = None, True
                    return
                await self._check_config()
                await self._check_pool()

    async def check(self) -> None:
        with logging_failures("Could not check on the pool", RPCError):
            await self._check_config()
            await self._check_pool()

    async def _check_config(self) -> None:
        """Follow the configuration's workflow, and replace it if need be: its state is readable anyway."""
        if not (run := await rpc.describe(self._client, names.config_id(self._pool))):
            return
        if (position := (run.run_id, run.history_length)) != self._config_seen_at:
            self._config_seen_at = position
            config = await config_in(self._client, run)
            if config.protocol != PROTOCOL:
                self._on_config(await PoolClient(self._client, self._pool).adopt_config())
                return
            self._on_config(config)
        if is_wedged := rpc.is_going(run) and is_failing(run.raw_description.pending_workflow_task.attempt):
            handle = self._client.get_workflow_handle(run.id, run_id=run.run_id)
            await rpc.if_open(handle.terminate(reason="Replaced, because it keeps failing."))
        if is_wedged or not rpc.is_going(run):
            log.warning(
                "Workflow %s %s. Starting it again.", run.id, "keeps failing" if is_wedged else "was ended"
            )
            await PoolClient(self._client, self._pool).adopt_config()

    async def _has_gone_back(self) -> bool:
        if not (seen := self._last_seen):
            return False
        same_run = await rpc.describe(self._client, seen.id, seen.run_id)
        return not same_run or same_run.history_length < seen.history_length

    async def _check_pool(self) -> None:
        if not (run := await rpc.describe(self._client, names.pool_id(self._pool))):
            if self._last_seen or self._was_restored:
                log.warning("Pool %s has no run any more. Starting it again.", self._pool)
                await start_pool(self._client, self._pool, PoolStart())
            self._last_seen, self._was_restored = None, False
            return
        if not self._last_seen or run.run_id != self._last_seen.run_id:
            start = await rpc.start_of(self._client, run.id, run.run_id)
            self._was_reset = start.original_execution_run_id not in ("", run.run_id)
            if names.revision_of(run.task_queue) > REVISION:
                log.warning(
                    "Pool %s is of a newer revision. Upgrade or stop this control worker.", self._pool
                )
        self._last_seen = run
        await replace_if_due(
            self._client, self._pool, run, was_reset=self._was_reset, was_restored=self._was_restored
        )
        self._was_restored = False
