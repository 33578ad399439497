"""What several workflows do alike."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy, TypedSearchAttributes
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from mulligan.activities.control.pool import PoolActivities, PostRequest
from mulligan.activities.temporal.search_attributes import PUBLISHED_AT_ONCE, WAITS_FOR, attributes_of
from mulligan.engine import names
from mulligan.engine.job.payloads import record_memo
from mulligan.engine.job.people import canceller_in
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.set_standing import standing_message
from mulligan.engine.job.state import State
from mulligan.engine.pool.messages import Grant, Message
from mulligan.engine.reports import job_text

ONCE = RetryPolicy(maximum_attempts=1)
UNTIL_DONE = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))
# Temporal wants a limit on every activity. This one is never meant to be reached.
NO_LIMIT = timedelta(days=3660)
MOST_EVENTS = 2_000
_MOST_HISTORY_BYTES = 8 << 20
_POSTS = {"ask": "ask for a place", "failed": "report the failure", "idle": "give up the place"}

AnyRecord = TypeVar("AnyRecord", JobRecord, ArrayRecord)
A = TypeVar("A")
R = TypeVar("R")


async def post(pool: str, message: Message, *, awaits_grant: bool = False) -> Grant | None:
    return await workflow.execute_local_activity_method(
        PoolActivities.post,
        PostRequest(pool=pool, message=message, awaits_grant=awaits_grant),
        start_to_close_timeout=timedelta(seconds=60),
        retry_policy=UNTIL_DONE,
        summary=_POSTS.get(message.kind),
    )


async def post_standing(pool: str, record: JobRecord | ArrayRecord) -> None:
    """Tell the pool of an array, or of a job that waits for others, which could otherwise end unheard."""
    if workflow.patched(names.JOINS_SET_PATCH):
        now = workflow.time() if record.state is State.SUCCEEDED else 0
        await post(pool, standing_message(record, now))


async def wait_until(
    condition: Callable[[], object], deadline: float | None, summary: str | None = None
) -> bool:
    """Wait for a condition, and return False if the deadline came first. If it holds, start no timer."""
    if not condition():
        timeout = None if deadline is None else max(deadline - workflow.time(), 0.001)
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: bool(condition()), timeout=timeout, timeout_summary=summary)
    return bool(condition())


async def heeding_cancellation(
    work: Callable[[], Awaitable[None]], on_cancel: Callable[[str | None], None]
) -> None:
    """Run the work, turning a cancellation into a call that says who asked, so it interrupts no effect.

    A cancellation just as the work returns would be lost at continue-as-new, so the work then runs again.
    """
    task = asyncio.ensure_future(work())
    while not task.done():
        try:
            await workflow.wait_condition(task.done)
        except asyncio.CancelledError:
            on_cancel(canceller_in(workflow.cancellation_reason()))
            if task.done():
                task.result()
                task = asyncio.ensure_future(work())
    task.result()


@contextmanager
def warn_on_failure(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Log and suppress the failure of an effect that the workflow can do without. A replay logs nothing."""
    try:
        yield
    except kinds as error:
        workflow.logger.warning("%s: %s", what, error.__cause__ or error)


def history_is_long() -> bool:
    return has_grown_long(0, 0) or workflow.info().is_continue_as_new_suggested()


def has_grown_long(events_at_start: int, bytes_at_start: int, *, times: int = 1) -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() - events_at_start >= MOST_EVENTS * times
        or info.get_current_history_size() - bytes_at_start >= _MOST_HISTORY_BYTES * times
    )


async def call(
    method: Callable[[Any, A], Awaitable[R]],
    argument: A,
    summary: str | None = None,
    *,
    limit: timedelta = timedelta(minutes=10),
) -> R:
    return await workflow.execute_activity_method(
        method,
        argument,
        start_to_close_timeout=limit,
        heartbeat_timeout=timedelta(seconds=30),
        retry_policy=UNTIL_DONE,
        summary=summary,
    )


def publish(pool: str, record: JobRecord | ArrayRecord) -> None:
    current = workflow.info().typed_search_attributes
    wanted = TypedSearchAttributes(attributes_of(pool, record))
    changes: list[Any] = [
        pair.key.value_set(pair.value) for pair in wanted if current.get(pair.key) != pair.value
    ]
    if current.get(WAITS_FOR) and not wanted.get(WAITS_FOR):
        changes.append(WAITS_FOR.value_unset())
    changed = {each.key for each in changes}
    if changed.intersection(PUBLISHED_AT_ONCE) or (
        WAITS_FOR in changed and workflow.patched(names.PUBLISHES_WAIT_PATCH)
    ):
        workflow.upsert_search_attributes(changes)


def conclude(record: AnyRecord, *for_a_retry: object) -> AnyRecord:
    """End the workflow as the job ended, with the record still readable."""
    if record.state is State.FAILED:
        raise ApplicationError(
            job_text.ending(record),
            record,
            *for_a_retry,
            type=record.reason,
            non_retryable=True,
            category=ApplicationErrorCategory.BENIGN,
        )
    if record.state is State.CANCELLED:
        # A cancelled workflow has no result to carry the record.
        workflow.upsert_memo(record_memo(record))
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
    return record
