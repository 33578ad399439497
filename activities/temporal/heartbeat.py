"""Activities' heartbeats."""

import asyncio
import logging
from datetime import timedelta
from enum import Enum, auto
from typing import NoReturn

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from mulligan.activities.temporal.rpc import is_gone

log = logging.getLogger(__name__)


class Beat(Enum):
    ACCEPTED = auto()
    UNANSWERED = auto()
    DISOWNED = auto()


async def beat(client: Client, timeout: float, *details: object) -> Beat:
    """One whose success is known. The SDK's own only logs a failure, and a lease cannot rest on that."""
    # The worker keeps its own timer, and cancels an activity that never heartbeats through it.
    activity.heartbeat(*details)
    this = client.get_async_activity_handle(task_token=activity.info().task_token)
    try:
        await this.heartbeat(*details, rpc_timeout=timedelta(seconds=timeout))
    except AsyncActivityCancelledError:
        return Beat.DISOWNED
    except RPCError as error:
        if is_gone(error):
            return Beat.DISOWNED
        log.warning("A heartbeat for %s failed: %s", activity.info().workflow_id, error)
        return Beat.UNANSWERED
    return Beat.ACCEPTED


async def keep_heartbeating() -> NoReturn:
    """To run beside an activity's work, which then only has to keep its worker alive."""
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)
