"""A heartbeat whose success is known. The SDK's own only logs a failure, and a lease cannot rest on that."""

import logging
from datetime import timedelta
from enum import Enum, auto

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from mulligan.activities.temporal.rpc import is_gone

log = logging.getLogger(__name__)


class Beat(Enum):
    ACCEPTED = auto()
    UNANSWERED = auto()
    DISOWNED = auto()


async def beat(client: Client, timeout: float) -> Beat:
    # The worker keeps its own timer, and cancels an activity that never heartbeats through it.
    activity.heartbeat()
    this = client.get_async_activity_handle(task_token=activity.info().task_token)
    try:
        await this.heartbeat(rpc_timeout=timedelta(seconds=timeout))
    except AsyncActivityCancelledError:
        return Beat.DISOWNED
    except RPCError as error:
        if is_gone(error):
            return Beat.DISOWNED
        log.warning("A heartbeat for %s failed: %s", activity.info().workflow_id, error)
        return Beat.UNANSWERED
    return Beat.ACCEPTED
