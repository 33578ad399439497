"""Activities' heartbeats."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from enum import Enum, auto
from typing import NoReturn

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal.rpc import is_gone

log = logging.getLogger(__name__)


class Beat(Enum):
    ACCEPTED = auto()
    UNANSWERED = auto()
    DISOWNED = auto()


async def beat(client: Client, timeout: float, *details: object) -> Beat:
    """Heartbeat, and return the server's answer. The SDK only logs a failure, too little for a lease."""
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


async def is_call_open(client: Client, timeout: float) -> bool:
    """Whether the workflow still waits for this activity. Unlike a heartbeat, asking is not billed."""
    info = activity.info()
    run = client.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
    with logging_failures(f"Could not look {info.workflow_id} up", RPCError, level=logging.INFO):
        found = await run.describe(rpc_timeout=timedelta(seconds=timeout))
        return not found.close_time and any(
            call.activity_id == info.activity_id
            and call.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            for call in found.raw_description.pending_activities
        )
    return False


async def keep_heartbeating(interval: float = 1, details: Callable[[], Sequence[object]] = tuple) -> NoReturn:
    """Heartbeat beside an activity's work, which then only has to keep its worker alive."""
    while True:
        activity.heartbeat(*details())
        await asyncio.sleep(interval)
