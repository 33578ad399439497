"""Gives a run of the pool the state that it begins with. A large snapshot's parts are held by workflows."""

import asyncio
import hashlib
import logging
import time
from contextlib import suppress
from itertools import chain

from temporalio import activity
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from mulligan.activities.control.pool_history import PoolHistory, histories_up_to
from mulligan.activities.tasks import background
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import keep_heartbeating
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.model import Model, Moment
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import ResyncRequest
from mulligan.engine.pool.recovery import Fact, Recovery
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.pool.snapshot import Snapshot
from mulligan.engine.spec.config import Config
from mulligan.engine.words import shortened

# Longer than Temporal's index takes to show that a job runs.
_LATELY_SECONDS = 60
_MOST_LATELY_GRANTED = 500

log = logging.getLogger(__name__)


class RecoveryRequest(Model):
    pool: str
    replaces: str | None
    began_at: Moment


class SnapshotActivities:
    def __init__(self, client: Client) -> None:
        self._client = client

    @activity.defn(name=names.RECOVER_POOL_ACTIVITY)
    async def recover_pool(self, request: RecoveryRequest) -> Snapshot:
        """Build the snapshot of a pool that has its configuration and learning, and is yet to resync."""
        config = (await read_config(self._client, request.pool)).but(earlier_categories={})
        run = str(activity.info().workflow_run_id)
        async with background(keep_heartbeating()):
            try:
                replaced = request.replaces
                histories = await histories_up_to(self._client, request.pool, replaced) if replaced else []
                pool = await asyncio.to_thread(_recovered, request, config, histories)
            except (ValueError, LookupError):
                log.exception(
                    "Pool %s cannot read its last run, and loses what it had learned.", request.pool
                )
                pool, histories = PoolMachine(request.pool, config), []
            pool.resync = ResyncRequest(
                id=names.resync_id(request.pool, run),
                pool=request.pool,
                began_at=request.began_at,
                lately_granted=_lately_granted(histories, request.began_at.timestamp()),
            )
            parts = list(snapshot.save(pool))
            inline = parts.pop() if len(parts[-1]) <= snapshot.MOST_INLINE_BYTES else None
            return Snapshot(
                stored=tuple([await self.write_part(request.pool, each) for each in parts]), inline=inline
            )

    @activity.defn(name=names.WRITE_PART_ACTIVITY)
    async def write_part(self, pool: str, part: bytes) -> str:
        """Store a snapshot's part. A local activity's input stays out of the pool's own history."""
        info = activity.info()
        part_id = names.snapshot_part_id(
            pool, str(info.workflow_run_id), hashlib.sha256(part).hexdigest()[:16]
        )
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                names.SNAPSHOT_PART_WORKFLOW,
                part,
                id=part_id,
                task_queue=info.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        return part_id

    @activity.defn(name=names.READ_PART_ACTIVITY)
    async def read_part(self, part_id: str) -> bytes:
        if not await rpc.describe(self._client, part_id):
            raise ApplicationError(f"Temporal no longer has {part_id}.", non_retryable=True)
        return (await rpc.input_of(self._client, part_id))[0]


def _lately_granted(histories: list[PoolHistory], now: float) -> tuple[str, ...]:
    grants = sorted((at, job) for each in histories for job, at in each.granted_at.items())
    return tuple(job for at, job in grants[-_MOST_LATELY_GRANTED:] if at >= now - _LATELY_SECONDS)


def _recovered(request: RecoveryRequest, config: Config, histories: list[PoolHistory]) -> PoolMachine:
    recovery = Recovery(request.pool, config)
    facts: list[Fact] = []
    # Any later run's snapshot is incomplete, and follows from the runs before it.
    for oldest in histories[:1]:
        if oldest.snapshot_of_format_1:
            recovery.add_snapshot_of_format_1(oldest.snapshot_of_format_1)
        is_ours = oldest.revision == REVISION
        facts += recovery.add_snapshot(oldest.parts, oldest.started_at, is_of_this_revision=is_ours)
    facts += (fact for history in histories for fact in history.facts)
    recovery.add_facts(facts)
    for error in chain(*(history.errors for history in histories), recovery.errors):
        log.warning("Pool %s: %s", request.pool, error)
    if any(each.has_failed and each.revision == REVISION for each in histories):
        cause = next(
            (each.last_failure for each in reversed(histories) if each.last_failure), "no cause is known"
        )
        log.error("The last run of pool %s kept failing: %s", request.pool, shortened(cause, 2000))
        for poison in recovery.reject_poison_messages(facts, time.thread_time):
            log.error("Pool %s refuses %s from now on. %s", request.pool, poison.subject, poison.reason)
    return recovery.finish(request.began_at.timestamp())
