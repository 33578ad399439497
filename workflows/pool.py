"""One pool: a shell over the engine's state machine."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ChildWorkflowError, WorkflowAlreadyStartedError

from mulligan.activities.control.pool import PoolActivities
from mulligan.engine import names
from mulligan.engine.pages import pool as pool_page
from mulligan.engine.pages import round as round_page
from mulligan.engine.pool import snapshot, status
from mulligan.engine.pool.machine import REVISION, Instructions, PoolMachine
from mulligan.engine.pool.messages import Answer, Delivery, Inbox, Message, PackAdvice
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.scheduling.fit import FitQuery, FleetView
from mulligan.engine.scheduling.reasons import Reason, reasons_for
from mulligan.engine.spec.config import Config
from mulligan.workflows.common import ONCE, UNTIL_DONE, history_is_long, wait_until, warn_on_failure
from mulligan.workflows.resync import resync_pool
from mulligan.workflows.round import RoundWorkflow
from mulligan.workflows.telemetry import PoolGauges

_MOST_MESSAGES_A_TASK = 3_000
# A timer, however short, ends the workflow task. That keeps each task under the deadlock detector's 2 s.
_BREATH = 0.001


@workflow.defn(name=names.POOL_WORKFLOW)
class PoolWorkflow:
    @workflow.init
    def __init__(self, name: str, saved: bytes | None = None) -> None:
        self._pool = PoolMachine(name, Config())
        self._is_loaded = False
        self._inbox: deque[Message] = deque()
        self._effects: list[asyncio.Task[None]] = []
        self._alarm: tuple[float, asyncio.Task[None]] | None = None

    @workflow.run
    async def run(self, name: str, saved: bytes | None = None) -> None:
        revision = REVISION if workflow.patched(f"revision-{REVISION}") else 0
        await self._load(name, saved)
        self._pool.revision = revision
        if revision and not saved:
            await resync_pool(name)
        self._is_loaded = True
        gauges = PoolGauges(name)
        while True:
            await self._read_inbox()
            self._collect_effects()
            if not history_is_long():
                self._carry_out(self._pool.step(workflow.time()))
            elif self._pool.is_quiet:
                # Nothing awaits between reading the inbox and here, so no message is left behind.
                saved = snapshot.save(self._pool)
                if len(saved) <= snapshot.MOST_SNAPSHOT_BYTES:
                    workflow.continue_as_new(args=[name, saved])
                self._carry_out(self._pool.shrink(workflow.time()))
            gauges.set(self._pool.scheduler)
            await wait_until(lambda: self._inbox or any(each.done() for each in self._effects), None)

    @workflow.signal(name=names.INBOX_SIGNAL)
    def inbox(self, inbox: Inbox) -> None:
        self._inbox += inbox.messages

    @workflow.query(name=names.FLEET_QUERY)
    def fleet(self) -> FleetView:
        return self._loaded.scheduler.view()

    @workflow.query(name=names.NODES_QUERY)
    def nodes(self) -> list[status.NodeStatus]:
        return status.node_statuses(self._loaded.scheduler, self._loaded.learned)

    @workflow.query(name=names.QUEUES_QUERY)
    def queues(self) -> list[status.QueueStatus]:
        return status.queue_statuses(self._loaded.scheduler)

    @workflow.query(name=names.JOB_SETS_QUERY)
    def job_sets(self) -> list[status.JobSetStatus]:
        return status.job_set_statuses(self._loaded.scheduler)

    @workflow.query(name=names.TEMPLATES_QUERY)
    def templates(self, now: float) -> list[status.TemplateStatus]:
        return status.template_statuses(self._loaded.learned, now)

    @workflow.query(name=names.WHY_QUERY)
    def why(self, job: str) -> list[Reason]:
        return reasons_for(job, self._loaded.scheduler)

    @workflow.query(name=names.JOBS_ON_QUERY)
    def jobs_on(self, name: str) -> list[str]:
        node = self._loaded.scheduler.fleet.nodes.get(name)
        return list(node.jobs) if node else []

    @workflow.query(name=names.ADVICE_QUERY)
    def advice(self, query: FitQuery, template: str) -> PackAdvice:
        return self._loaded.learner.advice(query, template)

    def details(self) -> str:
        return pool_page.details(self._pool) if self._is_loaded else names.STILL_LOADING

    @property
    def _loaded(self) -> PoolMachine:
        if not self._is_loaded:
            raise RuntimeError(names.STILL_LOADING)
        return self._pool

    async def _load(self, name: str, saved: bytes | None) -> None:
        if saved:
            for restored in snapshot.restore(name, saved):
                if restored:
                    self._pool = restored
                else:
                    await workflow.sleep(_BREATH)
        else:
            config = await workflow.execute_local_activity_method(
                PoolActivities.load_config,
                name,
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=UNTIL_DONE,
            )
            self._pool = PoolMachine(name, config)

    async def _read_inbox(self) -> None:
        read = 0
        while self._inbox:
            self._pool.handle(self._inbox.popleft(), workflow.time())
            read += 1
            if read % _MOST_MESSAGES_A_TASK == 0:
                await workflow.sleep(_BREATH)

    def _carry_out(self, todo: Instructions) -> None:
        for warning in todo.warnings:
            workflow.logger.warning(warning)
        if todo.deliver:
            self._start(self._deliver(todo.deliver))
        if todo.release:
            self._start(self._release(todo.release))
        if todo.start_round:
            self._start(self._run_round(todo.start_round))
        if todo.audit:
            self._start(self._audit(todo.audit))
        if todo.wake_at is not None:
            self._set_alarm(todo.wake_at)

    def _set_alarm(self, time: float) -> None:
        """An alarm that is already set for sooner stays, which saves two events at nearly every step."""
        if self._alarm and not self._alarm[1].done():
            if self._alarm[0] <= time:
                return
            self._alarm[1].cancel()
        self._alarm = time, self._start(workflow.sleep(max(time - workflow.time(), 0) + _BREATH))

    def _start(self, effect: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._effects.append(asyncio.create_task(effect))
        return self._effects[-1]

    def _collect_effects(self) -> None:
        """An error in an effect is raised here, where Temporal shows it."""
        for effect in [each for each in self._effects if each.done()]:
            self._effects.remove(effect)
            if not effect.cancelled():
                effect.result()

    async def _release(self, jobs: list[str]) -> None:
        await workflow.execute_local_activity_method(
            PoolActivities.release,
            jobs,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=UNTIL_DONE,
        )

    async def _deliver(self, answers: list[Answer]) -> None:
        receipt = await workflow.execute_activity_method(
            PoolActivities.deliver,
            Delivery(answers=tuple(answers), may_hand_over=bool(self._pool.revision)),
            start_to_close_timeout=timedelta(minutes=5),
            heartbeat_timeout=timedelta(seconds=15),
            retry_policy=UNTIL_DONE,
        )
        if len(receipt.undelivered) == len(answers):
            await workflow.sleep(1)
        self._pool.delivered(receipt)

    async def _run_round(self, work: RoundInput) -> None:
        result = None
        with warn_on_failure("A round failed", ChildWorkflowError, WorkflowAlreadyStartedError):
            result = await workflow.execute_child_workflow(
                RoundWorkflow.run,
                work,
                id=names.round_id(work.pool, self._pool.rounds.number, workflow.info().run_id),
                execution_timeout=timedelta(minutes=3),
                static_summary=round_page.summary(work),
            )
        self._pool.round_finished(result, workflow.time())

    async def _audit(self, jobs: list[str]) -> None:
        with warn_on_failure("Could not look the running jobs up", ActivityError):
            gone = await workflow.execute_activity_method(
                PoolActivities.find_gone,
                jobs,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=ONCE,
            )
            self._pool.gone(tuple(gone))
