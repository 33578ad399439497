"""Carries the pool's state from one run to the next."""

from datetime import timedelta
from typing import NoReturn

from temporalio import workflow

from mulligan.activities.control.pool import PoolActivities
from mulligan.activities.control.snapshots import RecoveryRequest, SnapshotActivities
from mulligan.engine import names
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.inbox import UnreadSignals
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.snapshot import PoolStart, Snapshot, SnapshotLoader
from mulligan.workflows.common import UNTIL_DONE, call

_PART_TIMEOUT = timedelta(seconds=10)
# A worker that does not have the run in its cache replays all of it in one task, the loading of each part
# included.
_TASK_SECONDS, _TASK_SECONDS_A_PART, _LONGEST_TASK_SECONDS = 10, 0.5, 25


@workflow.defn(name=names.SNAPSHOT_PART_WORKFLOW)
class SnapshotPartWorkflow:
    @workflow.run
    async def run(self, part: bytes) -> None:
        """Do nothing: the workflow exists only to hold its input."""


async def load_pool(name: str, start: PoolStart, unread: UnreadSignals) -> PoolMachine:
    """Load the pool's state. Each stored part comes in a workflow task of its own, to keep tasks short."""
    recovery = RecoveryRequest(
        pool=name, replaces=start.replaces, began_at=workflow.info().workflow_start_time
    )
    saved, loader = (
        start.snapshot or await call(SnapshotActivities.recover_pool, recovery),
        SnapshotLoader(name),
    )
    for part_id in saved.stored:
        part = await workflow.execute_activity_method(
            SnapshotActivities.read_part,
            part_id,
            start_to_close_timeout=_PART_TIMEOUT,
            retry_policy=UNTIL_DONE,
        )
        loader.add(part)
    if saved.inline:
        loader.add(saved.inline)
    unread.signals.extendleft(reversed(loader.unread))
    return loader.pool


async def continue_as_new(pool: PoolMachine, unread: UnreadSignals) -> NoReturn:
    """Save the pool and continue as new. Signals meanwhile go into more parts; the last is in the input."""
    await workflow.execute_local_activity_method(
        PoolActivities.end_handover, start_to_close_timeout=_PART_TIMEOUT, retry_policy=UNTIL_DONE
    )
    stored: list[str] = []
    parts, inline = snapshot.save(pool), None
    while True:
        before = len(stored)
        for part in parts:
            if inline:
                stored.append(await _store(pool.name, inline))
            inline = part
        if len(stored) == before and not unread.signals and len(inline or b"") <= snapshot.MOST_INLINE_BYTES:
            break
        if inline:
            stored.append(await _store(pool.name, inline))
        # A signal that comes during the last task fails it, and the whole run is then replayed.
        await _end_workflow_task()
        parts, inline = snapshot.parts_of(map(snapshot.unread_row, unread.take_all())), None
    # Nothing has awaited since the check for unread signals, so none is left behind.
    seconds = min(_TASK_SECONDS + _TASK_SECONDS_A_PART * len(stored), _LONGEST_TASK_SECONDS)
    workflow.continue_as_new(
        args=[pool.name, PoolStart(snapshot=Snapshot(stored=tuple(stored), inline=inline))],
        task_timeout=timedelta(seconds=seconds),
    )


async def _store(pool: str, part: bytes) -> str:
    part_id: str = await workflow.execute_local_activity_method(
        SnapshotActivities.write_part,
        args=[pool, part],
        start_to_close_timeout=_PART_TIMEOUT,
        retry_policy=UNTIL_DONE,
    )
    return part_id


async def _end_workflow_task() -> None:
    """Call an activity that has nothing to do. A timer would also end the task, up to a second later."""
    await call(PoolActivities.find_gone, [])
