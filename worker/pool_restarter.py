"""Starts a pool's own workflows again when someone has terminated or cancelled them."""

import asyncio
import logging
from typing import NoReturn

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool import PoolClient
from mulligan.engine import names

_INTERVAL = 3.0

log = logging.getLogger(__name__)


async def keep_pool_running(client: Client, pool: str) -> NoReturn:
    while True:
        with logging_failures("Could not check on the pool", RPCError):
            if await _was_ended(client, names.config_id(pool)):
                await PoolClient(client, pool).open_config()
            if await _was_ended(client, names.pool_id(pool)):
                await rpc.tell_pool(client, pool, [])
        await asyncio.sleep(_INTERVAL)


async def _was_ended(client: Client, workflow_id: str) -> bool:
    found = await rpc.describe(client, workflow_id)
    if was_ended := bool(found and not rpc.is_going(found)):
        log.warning("Workflow %s was ended. Starting it again.", workflow_id)
    return was_ended
