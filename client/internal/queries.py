"""Queries one of a pool's workflows, and says why if there is no answer."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio.client import (
    Client,
    WorkflowQueryFailedError,
)
from temporalio.service import RPCError, RPCStatusCode

from mulligan.client.internal.connection import address_of
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError

_ANSWER_SECONDS = 10.0
_BUSY_TRIES = 40
_NO_WORKER = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.FAILED_PRECONDITION)


async def query_workflow(
    client: Client, pool: str, workflow_id: str, query: str, result_type: Any, *args: object
) -> Any:
    handle = client.get_workflow_handle(workflow_id)
    for _ in range(_BUSY_TRIES):
        try:
            return await handle.query(
                query, args=args, result_type=result_type, rpc_timeout=timedelta(seconds=_ANSWER_SECONDS)
            )
        except WorkflowQueryFailedError as error:
            if names.STILL_LOADING not in error.message:
                raise UnavailableError(f"{workflow_id} could not answer: {error.message}") from None
        except RPCError as error:
            if error.status in _NO_WORKER:
                break
            if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
                raise
        await asyncio.sleep(0.25)
    raise UnavailableError(
        f"no control worker answered for pool {pool} at {address_of(client)}. "
        f"Start one with `mulligan worker --pool {pool}`."
    )
