"""Calls to Temporal that both activities and the client make."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from temporalio import activity
from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import WorkflowExecutionStartedEventAttributes
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal.search_attributes import attributes_of, memo_of
from mulligan.engine import names
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.people import cancellation_reason
from mulligan.engine.model import batches
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.pool.messages import Inbox, Message, Notice
from mulligan.engine.pool.status import L, next_cursor
from mulligan.engine.retry.round import CALL_SECONDS, answer_in_time
from mulligan.engine.scheduling.fit import FitQuery, FitResult, FleetView
from mulligan.engine.spec.node import NodeSpec

_MESSAGES_A_SIGNAL = 500

T = TypeVar("T")
R = TypeVar("R")


def is_gone(error: BaseException) -> bool:
    """Whether an error means "not found". It goes by status code, because servers word it differently."""
    return isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND


async def heartbeating(items: Iterable[T], call: Callable[[T], Awaitable[R]]) -> list[R]:
    """Run `for_each`, and inside an activity also heartbeat after each item."""

    async def with_heartbeat(item: T) -> R:
        result = await call(item)
        if activity.in_activity():
            activity.heartbeat()
        return result

    return await for_each(items, with_heartbeat)


async def describe(
    client: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await client.get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if is_gone(error):
            return None
        raise


async def start_of(
    client: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionStartedEventAttributes:
    first = await anext(
        client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history_events(page_size=1)
    )
    return first.workflow_execution_started_event_attributes


async def input_of(client: Client, workflow_id: str, run_id: str | None = None) -> list[bytes]:
    """Read a workflow's input, as the bytes of each argument."""
    payloads = (await start_of(client, workflow_id, run_id)).input
    await decode(client, payloads)
    return [each.data for each in payloads.payloads]


async def decode(client: Client, payloads: Payloads) -> None:
    """Decode payloads in place. Temporal's SDK leaves a history's payloads as the codec wrote them."""
    if (codec := client.data_converter.payload_codec) and payloads.payloads:
        await codec.decode_wrapper(payloads)


def is_going(run: WorkflowExecution) -> bool:
    return run.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def is_open(client: Client, workflow_id: str) -> bool:
    found = await describe(client, workflow_id)
    return bool(found and is_going(found))


async def if_open(call: Awaitable[object]) -> bool:
    """Make a call on a workflow, and return whether the workflow was there to take it."""
    try:
        await call
    except RPCError as error:
        if is_gone(error):
            return False
        raise
    return True


async def signal_each(client: Client, ids: Iterable[str], signal: str, *args: object) -> list[bool]:
    """Signal each workflow, and return for each whether it was there to take the signal."""
    return await heartbeating(
        ids, lambda each: if_open(client.get_workflow_handle(each).signal(signal, args=args))
    )


async def cancel_job(client: Client, job_id: str, by: str | None) -> bool:
    return await if_open(client.get_workflow_handle(job_id).cancel(reason=cancellation_reason(by)))


async def reprioritize_job(client: Client, job_id: str, priority: float, by: str | None) -> bool:
    return await if_open(
        client.get_workflow_handle(job_id).signal(names.REPRIORITIZE_SIGNAL, args=[priority, by])
    )


async def set_time_limit(client: Client, job_id: str, seconds: float) -> bool:
    return await if_open(client.get_workflow_handle(job_id).signal(names.TIME_LIMIT_SIGNAL, seconds))


async def tell_pool(client: Client, pool: str, messages: Iterable[Message]) -> bool:
    """Send the pool messages. Return False if it has no open run, which only a control worker starts."""
    handle = client.get_workflow_handle(names.pool_id(pool))
    for batch in batches(messages, _MESSAGES_A_SIGNAL):
        if not await if_open(handle.signal(names.INBOX_SIGNAL, Inbox(messages=tuple(batch)))):
            return False
    return True


async def read_pages(read_page: Callable[[str], Awaitable[Sequence[L]]]) -> list[L]:
    """Read all pages of one of the pool's lists. `read_page` is given a cursor."""
    items: list[L] = []
    cursor: str | None = ""
    while cursor is not None:
        items += (page := await read_page(cursor))
        cursor = next_cursor(page)
    return items


async def start_job(client: Client, job_id: str, envelope: Envelope, first: Notice | None = None) -> bool:
    """Start a job. Return False if its id is taken, open or closed; an open job takes a notice instead."""
    try:
        await client.start_workflow(
            envelope.workflow_type,
            envelope.as_input(),
            id=job_id,
            task_queue=names.job_task_queue(envelope.pool),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            search_attributes=TypedSearchAttributes(
                attributes_of(envelope.pool, first_record(job_id, envelope, 0))
            ),
            memo=memo_of(envelope),
            static_summary=job_summary(envelope),
            start_signal=names.ANSWER_SIGNAL if first else None,
            start_signal_args=[first] if first else [],
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def probe_pool(client: Client, pool: str, queries: Sequence[FitQuery]) -> list[FitResult | None]:
    handle = client.get_workflow_handle(names.pool_id(pool))
    labels = sorted({label for query in queries for label in query.shape.deciding_labels})
    pages: list[FleetView] = []

    async def read_page(after: str) -> tuple[NodeSpec, ...]:
        timeout = timedelta(seconds=CALL_SECONDS)
        pages.append(
            await handle.query(
                names.FLEET_QUERY, args=[labels, after], result_type=FleetView, rpc_timeout=timeout
            )
        )
        return pages[-1].nodes

    nodes = tuple(await read_pages(read_page))
    return await asyncio.to_thread(answer_in_time, queries, pages[0].but(nodes=nodes), time.monotonic)
