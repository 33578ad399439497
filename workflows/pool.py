"""One pool: a shell over the engine's state machine."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ChildWorkflowError, WorkflowAlreadyStartedError

from mulligan.activities.control.pool import NodeRefusal, PoolActivities
from mulligan.activities.control.resync import ResyncActivities
from mulligan.engine import names
from mulligan.engine.learning.unsuccessful_jobs import SetDoubts
from mulligan.engine.pages import pool as pool_page
from mulligan.engine.pilots.roster import GroupInstruction
from mulligan.engine.pilots.status import GroupView, group_views
from mulligan.engine.pool import status
from mulligan.engine.pool.inbox import UnreadSignals
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Answer, Delivery, PackEstimate, Resynced, ResyncRequest
from mulligan.engine.pool.pending import PoolInstructions
from mulligan.engine.pool.snapshot import PoolStart
from mulligan.engine.pool.status import page_of
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.scheduling.fit import FitQuery, FleetView
from mulligan.engine.scheduling.growing_bookings import ElasticTotals
from mulligan.engine.scheduling.reasons import Reason
from mulligan.engine.spec.config import Config
from mulligan.workflows.common import (
    NO_LIMIT,
    ONCE,
    UNTIL_DONE,
    call,
    has_grown_long,
    post,
    wait_until,
    warn_on_failure,
)
from mulligan.workflows.pilots import call_group
from mulligan.workflows.round import RoundWorkflow
from mulligan.workflows.snapshots import continue_as_new, load_pool
from mulligan.workflows.telemetry import NodeGauges, PoolGauges

# A timer, however short, ends the workflow task. That keeps each task under the deadlock detector's 2 s.
_SHORTEST_TIMER = 0.001
# A run places jobs while it waits for a round to end, up to this many times its usual length. That is well
# short of the length at which Temporal ends a workflow.
_MOST_OVERRUN = 4
# This limit ends a resync whose pool has since been upgraded, and which no worker will serve again.
_LONGEST_RESYNC = timedelta(hours=6)
# The time for the last jobs of the old run to reach Temporal's index.
_INDEX_SECONDS = 3


@workflow.defn(name=names.RESYNC_WORKFLOW)
class ResyncWorkflow:
    """The refill of a pool's new run from its nodes and jobs, kept apart so the pool can continue as new."""

    @workflow.run
    async def run(self, resync: ResyncRequest) -> None:
        can_list = await call(ResyncActivities.recall_fleet, resync, limit=NO_LIMIT)
        await post(resync.pool, Resynced(resync=resync.id))
        if can_list:
            await workflow.sleep(_INDEX_SECONDS)
            await call(ResyncActivities.recall_jobs, resync, limit=NO_LIMIT)


@workflow.defn(name=names.POOL_WORKFLOW)
class PoolWorkflow:
    @workflow.init
    def __init__(self, name: str, start: PoolStart) -> None:
        self._pool = PoolMachine(name, Config())
        self._is_loaded = self._is_saving = False
        self._unread = UnreadSignals()
        self._effects: list[asyncio.Task[None]] = []
        self._alarm: tuple[float, asyncio.Task[None]] | None = None

    @workflow.run
    async def run(self, name: str, start: PoolStart) -> None:
        pool = self._pool = await load_pool(name, start, self._unread)
        self._is_loaded = True
        # Loading may have filled the history with a large snapshot, and the next run would be no shorter.
        info, gauges, node_gauges = workflow.info(), PoolGauges(name), NodeGauges(name)
        node_gauges.set(pool)
        loaded = info.get_current_history_length(), info.get_current_history_size()
        while True:
            self._warn(self._unread.read_some(pool, workflow.time()))
            self._collect_effects()
            pool.is_winding_down = has_grown_long(*loaded)
            if pool.is_winding_down and pool.is_quiet:
                self._is_saving = True
                await continue_as_new(pool, self._unread)
            can_go_on = pool.has_slow_work and not has_grown_long(*loaded, times=_MOST_OVERRUN)
            if (can_go_on or not pool.is_winding_down) and not self._unread.signals:
                self._carry_out(pool.step(workflow.time()))
            gauges.set(pool.scheduler)
            node_gauges.set(pool)
            if self._unread.signals:
                await workflow.sleep(_SHORTEST_TIMER)
            else:
                await wait_until(
                    lambda: self._unread.signals or any(each.done() for each in self._effects), None
                )

    @workflow.signal(name=names.INBOX_SIGNAL)
    def inbox(self, inbox: RawValue) -> None:
        self._unread.signals.append(inbox.payload.data.decode(errors="replace"))

    @workflow.query(name=names.FLEET_QUERY)
    def fleet(self, labels: set[str], after: str) -> FleetView:
        scheduler = self._ready.scheduler
        return scheduler.view(page_of(status.node_specs(scheduler, labels, after)))

    @workflow.query(name=names.NODES_QUERY)
    def nodes(self, after: str = "") -> list[status.NodeStatus]:
        return page_of(status.node_statuses(self._ready.scheduler, self._ready.learned, after))

    @workflow.query(name=names.GROUPS_QUERY)
    def groups(self, now: float, after: str = "") -> list[GroupView]:
        return page_of(group_views(self._ready.pilots, self._ready.scheduler, now, after))

    @workflow.query(name=names.QUEUES_QUERY)
    def queues(self, after: str = "") -> list[status.QueueStatus]:
        return page_of(status.queue_statuses(self._ready.scheduler, after))

    @workflow.query(name=names.JOB_SETS_QUERY)
    def job_sets(self, after: str = "") -> list[status.JobSetStatus]:
        return page_of(status.job_set_statuses(self._ready.scheduler, after))

    @workflow.query(name=names.TEMPLATES_QUERY)
    def templates(self, now: float, after: str = "") -> list[status.TemplateStatus]:
        return page_of(status.template_statuses(self._ready.learned, now, after))

    @workflow.query(name=names.JOBS_ON_QUERY)
    def jobs_on(self, node: str, after: str = "") -> list[str]:
        return page_of(status.jobs_on(self._ready.scheduler, node, after))

    @workflow.query(name=names.WHY_QUERY)
    def why(self, job: str) -> list[Reason]:
        return self._ready.why(job)

    @workflow.query(name=names.UNSUCCESSFUL_QUERY)
    def unsuccessful(self, queue: str | None, job_set: str) -> SetDoubts:
        in_sight = status.jobs_in_set(self._ready.scheduler, queue, job_set)
        return self._ready.learned.unsuccessful.of(queue, job_set, in_sight)

    @workflow.query(name=names.ELASTIC_QUERY)
    def elastic(self, job: str) -> ElasticTotals:
        return status.elastic_status(self._ready.scheduler, job)

    @workflow.query(name=names.ESTIMATE_QUERY)
    def estimate(self, query: FitQuery, template: str) -> PackEstimate:
        return self._ready.learner.estimate(query, template)

    def details(self) -> str:
        return pool_page.details(self._pool) if self._is_ready else "The pool is still loading."

    @property
    def _is_ready(self) -> bool:
        return self._is_loaded and not self._pool.resync

    @property
    def _ready(self) -> PoolMachine:
        if not self._is_ready:
            raise RuntimeError(names.STILL_LOADING_ERROR)
        return self._pool

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            workflow.logger.warning(warning)

    def _carry_out(self, todo: PoolInstructions) -> None:
        self._warn(todo.warnings)
        if todo.resync:
            self._start(self._resync(todo.resync))
        if todo.deliver:
            self._start(self._deliver(todo.deliver))
        if todo.deliver_slowly:
            self._start(self._deliver(todo.deliver_slowly, slowly=True))
        if todo.release:
            self._start(self._release(todo.release))
        if todo.resend:
            self._start(self._resend(todo.resend))
        if todo.refuse_nodes:
            self._start(
                call(
                    PoolActivities.refuse_nodes, NodeRefusal(pool=self._pool.name, reasons=todo.refuse_nodes)
                )
            )
        if todo.start_round:
            self._start(self._run_round(todo.start_round))
        if todo.audit:
            self._start(self._audit(todo.audit))
        for instruction in todo.call_groups:
            self._start(self._call_group(instruction))
        if todo.wake_at is not None:
            self._set_alarm(todo.wake_at)

    def _set_alarm(self, time: float) -> None:
        """Set the alarm, unless it is set for sooner, which saves two events at nearly every step."""
        if self._alarm and not self._alarm[1].done():
            if self._alarm[0] <= time:
                return
            self._alarm[1].cancel()
        self._alarm = time, self._start(workflow.sleep(max(time - workflow.time(), 0) + _SHORTEST_TIMER))

    def _start(self, effect: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._effects.append(asyncio.create_task(effect))
        return self._effects[-1]

    def _collect_effects(self) -> None:
        """Drop the effects that are done, and raise the error of any here, where Temporal shows it."""
        for effect in [each for each in self._effects if each.done()]:
            self._effects.remove(effect)
            if not effect.cancelled():
                effect.result()

    async def _resync(self, resync: ResyncRequest) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await workflow.start_child_workflow(
                ResyncWorkflow.run,
                resync,
                id=resync.id,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                execution_timeout=_LONGEST_RESYNC,
            )

    async def _release(self, jobs: list[str]) -> None:
        await workflow.execute_local_activity_method(
            PoolActivities.release,
            jobs,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=UNTIL_DONE,
        )

    async def _resend(self, jobs: list[str]) -> None:
        await call(PoolActivities.request_resends, jobs)
        self._pool.answers.resent()

    async def _deliver(self, answers: list[Answer], *, slowly: bool = False) -> None:
        receipt = await workflow.execute_activity_method(
            PoolActivities.deliver,
            Delivery(answers=tuple(answers), is_paced=slowly),
            start_to_close_timeout=timedelta(minutes=5),
            heartbeat_timeout=timedelta(seconds=15),
            retry_policy=UNTIL_DONE,
        )
        if receipt.has_signalled and not slowly:
            # Another worker may have sent them, and a job that is held here cannot read a signal.
            await self._release([each.job for each in answers])
        if len(receipt.undelivered) == len(answers):
            await workflow.sleep(1)
        self._pool.delivered(receipt, slowly=slowly)

    async def _run_round(self, work: RoundInput) -> None:
        result = None
        with warn_on_failure("A round failed", ChildWorkflowError, WorkflowAlreadyStartedError):
            result = await workflow.execute_child_workflow(
                RoundWorkflow.run,
                work,
                id=names.round_id(work.pool, self._pool.rounds.number, workflow.info().run_id),
                execution_timeout=timedelta(minutes=3),
                static_summary=pool_page.round_summary(work),
            )
        self._pool.round_finished(result, workflow.time())

    async def _audit(self, jobs: list[str]) -> None:
        with warn_on_failure("Could not look the running jobs up", ActivityError):
            gone = await workflow.execute_activity_method(
                PoolActivities.find_gone, jobs, start_to_close_timeout=timedelta(minutes=1), retry_policy=ONCE
            )
            # A snapshot may be under way, and the next audit will find them again.
            if not self._is_saving:
                self._pool.gone(tuple(gone))

    async def _call_group(self, instruction: GroupInstruction) -> None:
        seen = await call_group(self._pool.name, instruction)
        # The next run makes the call again.
        if not self._is_saving:
            self._pool.group_answered(instruction.call.group, seen, workflow.time())
