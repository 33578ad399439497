"""Calls on many workflows, no faster than the workers take them.

Temporal serves tasks in the order they come, so thousands sent at once would hold up every other job.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc

BATCH = 8
_LOOK_INTERVAL = 0.05
_PATIENCE = 5.0

R = TypeVar("R")


async def paced(client: Client, ids: Sequence[str], call: Callable[[str], Awaitable[R]]) -> list[R]:
    """Call for each id, at most two batches ahead of the workers, unless those are away or far behind."""
    results: list[R] = []
    keeps_pace = True
    for first in range(0, len(ids), BATCH):
        if keeps_pace and first >= 2 * BATCH:
            keeps_pace = await _has_taken_task(client, ids[first - BATCH - 1])
        results += await rpc.heartbeating(ids[first : first + BATCH], call)
    return results


async def _has_taken_task(client: Client, workflow_id: str) -> bool:
    with logging_failures("The workers do not keep pace", TimeoutError, RPCError, level=logging.INFO):
        async with asyncio.timeout(_PATIENCE):
            while (run := await rpc.describe(client, workflow_id)) and run.raw_description.HasField(
                "pending_workflow_task"
            ):
                await asyncio.sleep(_LOOK_INTERVAL)
        return True
    return False
