"""Starts a pool's runs, and replaces one that this worker cannot or should not serve."""

import logging
from collections.abc import Sequence

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError
from mulligan.engine.pages import markdown
from mulligan.engine.pool.messages import Message
from mulligan.engine.pool.revision import REVISION, Replacement, RunState, replacement_for
from mulligan.engine.pool.snapshot import PoolStart

log = logging.getLogger(__name__)


async def tell_or_start_pool(client: Client, pool: str, messages: Sequence[Message]) -> None:
    if await rpc.tell_pool(client, pool, messages):
        return
    if last := await rpc.describe(client, names.pool_id(pool)):
        await replace_if_due(client, pool, last)
    else:
        await start_pool(client, pool, PoolStart())
    if not await rpc.tell_pool(client, pool, messages):
        raise UnavailableError(f"pool {pool} has ended, and only a newer control worker may start it again.")


async def replace_if_due(
    client: Client,
    pool: str,
    run: WorkflowExecutionDescription,
    *,
    was_reset: bool = False,
    was_restored: bool = False,
) -> None:
    state = RunState(
        revision=names.revision_of(run.task_queue),
        is_open=rpc.is_going(run),
        has_failed=run.status is WorkflowExecutionStatus.FAILED,
        task_attempt=run.raw_description.pending_workflow_task.attempt,
        was_reset=was_reset,
        was_restored=was_restored,
    )
    if not (because := replacement_for(state)):
        return
    level = logging.INFO if because is Replacement.OUTDATED else logging.WARNING
    log.log(level, "Run %s of pool %s %s. Replacing it.", run.run_id, pool, because)
    if state.is_open:
        # The run id is given, so that a run which another worker has just started is left alone.
        handle = client.get_workflow_handle(run.id, run_id=run.run_id)
        await rpc.if_open(handle.terminate(because.name, reason=f"Replaced, because it {because}."))
    await start_pool(client, pool, PoolStart(replaces=run.run_id))


async def is_in_mid_task(client: Client, pool: str) -> bool:
    """Whether a workflow task or an activity of the pool is waiting for a worker, or in one's hands."""
    run = await rpc.describe(client, names.pool_id(pool))
    pending = run.raw_description if run and rpc.is_going(run) else None
    return bool(pending and (pending.HasField("pending_workflow_task") or pending.pending_activities))


async def end_if_abandoned(client: Client, pool: str) -> None:
    """End a run whose task a dead worker took, to save its timeout. Call before the only worker starts."""
    if not ((run := await rpc.describe(client, names.pool_id(pool))) and rpc.is_going(run)):
        return
    pending = run.raw_description
    was_taken = pending.pending_workflow_task.HasField("started_time") or any(
        each.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        for each in pending.pending_activities
    )
    if was_taken and names.revision_of(run.task_queue) == REVISION:
        handle = client.get_workflow_handle(run.id, run_id=run.run_id)
        await rpc.if_open(
            handle.terminate(reason="Replaced, because its worker stopped in the middle of a task.")
        )


async def start_pool(client: Client, pool: str, start: PoolStart) -> None:
    await client.start_workflow(
        names.POOL_WORKFLOW,
        args=[pool, start],
        id=names.pool_id(pool),
        task_queue=names.pool_task_queue(pool, REVISION),
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        static_summary=f"Pool {markdown.text(pool)}",
    )
