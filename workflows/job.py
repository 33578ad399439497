"""One job. Its result is the job's record."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError, TimeoutType
from temporalio.exceptions import TimeoutError as ActivityTimeoutError

from mulligan.activities.control.job import IndexReport, JobActivities
from mulligan.engine import names
from mulligan.engine.job.array_messages import IndexEnded
from mulligan.engine.job.dependencies import PredecessorEnded
from mulligan.engine.job.lease import first_call_limit, silence_limit
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.node_messages import AttemptRequest, Outcome, StopRequest, without_result
from mulligan.engine.job.pack import PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pages import job as job_page
from mulligan.engine.pool.messages import Answer
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.durations import format_duration
from mulligan.workflows.common import (
    NO_LIMIT,
    ONCE,
    UNTIL_DONE,
    conclude,
    heeding_cancellation,
    history_is_long,
    post,
    publish,
    wait_until,
)
from mulligan.workflows.dependencies import Dependencies
from mulligan.workflows.telemetry import JobTelemetry
from mulligan.workflows.validation import InputValidation

_PICK_UP_SECONDS = 30.0
_MAYBE_OUTCOME: Any = Outcome | None


@workflow.defn(name=names.JOB_WORKFLOW)
class JobWorkflow:
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self._input = InputValidation(arguments)
        self._envelope = self._input.envelope
        self._pool = self._envelope.pool
        self._job = JobMachine(workflow.info().workflow_id, self._envelope, workflow.time())
        self._stops: list[asyncio.Task[None]] = []
        self._dependencies = Dependencies(self._envelope, self._job.awaiting, self._job.handle_predecessor)
        self._telemetry = JobTelemetry(self._envelope, self._job)

    @workflow.run
    async def run(self, *arguments: Any) -> JobRecord:
        await heeding_cancellation(self._live, self._job.cancel)
        record = self._job.whole_record
        if not record.state.is_final:
            workflow.continue_as_new(self._envelope.but(progress=self._job.progress).as_input())
        return conclude(record, self._job.progress.params)

    @workflow.signal(name=names.ANSWER_SIGNAL)
    def answer(self, answer: Answer) -> None:
        self._job.handle(answer, workflow.time())

    @workflow.signal(name=names.REPRIORITIZE_SIGNAL)
    def reprioritize(self, priority: float) -> None:
        self._job.reprioritize(priority)

    @workflow.signal(name=names.END_COOLDOWN_SIGNAL)
    def end_cooldown(self, templates: list[str]) -> None:
        self._job.end_cooldown(templates, workflow.time())

    @workflow.signal(name=names.PREDECESSOR_SIGNAL)
    def predecessor_ended(self, ended: PredecessorEnded) -> None:
        self._job.handle_predecessor(ended)

    @workflow.signal(name=names.RESTATE_SIGNAL)
    def restate(self) -> None:
        self._job.restate()

    @workflow.signal(name=names.NODE_DELETED_SIGNAL)
    def node_deleted(self, node: str) -> None:
        self._job.deleted_nodes.add(node)

    def details(self) -> str:
        return job_page.details(self._envelope, self._job.record, workflow.info().namespace)

    @workflow.query(name=names.RECORD_QUERY)
    def record(self) -> JobRecord:
        return self._job.whole_record

    async def _live(self) -> None:
        """Returns when the job has ended, or should continue as new."""
        job = self._job
        unreported = self._envelope.array
        if submitter := await self._input.vet():
            job.record = job.record.but(submitted_by=submitter)
        while True:
            publish(self._pool, job.record)
            self._telemetry.observe()
            if job.phase is Phase.RUNNING:
                await self._run_attempt()
            elif job.has_news:
                # A job that is always handed its grant would never wait, and so never continue as new.
                if grant := await post(
                    self._pool,
                    job.statement(workflow.time()),
                    awaits_grant=job.has_just_asked and not history_is_long(),
                ):
                    job.handle(grant, workflow.time())
            elif job.phase is Phase.ENDED and unreported:
                await _report(unreported, job.whole_record)
                unreported = None
            elif job.phase is Phase.ENDED and self._dependencies.untold:
                await self._dependencies.tell_followers(job.record)
            elif job.phase is Phase.ENDED or (
                job.phase in (Phase.AWAITING, Phase.ASKING) and history_is_long()
            ):
                return
            elif job.phase is Phase.AWAITING:
                await self._dependencies.wait(lambda: job.phase is not Phase.AWAITING)
            else:
                await self._wait()

    async def _wait(self) -> None:
        job = self._job
        before = job.phase, job.wake_at
        summary = (
            job_page.delay_label(job.record, job.progress.slept)
            if job.phase is Phase.SLEEPING
            else "wait for a place"
            if job.phase is Phase.ASKING
            else "wait for a round"
        )
        if not await wait_until(
            lambda: job.has_news or (job.phase, job.wake_at) != before, job.wake_at, summary
        ):
            job.wake()

    async def _run_attempt(self) -> None:
        job, requests = self._job, self._job.requests()
        replicas = [asyncio.create_task(self._run_replica(request)) for request in requests]
        stopping = False

        def ended() -> bool:
            return all(replica.done() for replica in replicas)

        def must_stop() -> bool:
            return job.stop_as is not None and not stopping

        while True:
            await workflow.wait_condition(lambda: ended() or job.has_news or must_stop())
            if ended():
                break
            if job.stop_as and not stopping:
                stopping = True
                running = [request for request in requests if request.id.rank not in job.outcomes]
                self._stops = [asyncio.create_task(_stop(request, job.stop_as)) for request in running]
            else:
                await post(self._pool, job.statement(workflow.time()))
        await asyncio.gather(*replicas)

    async def _run_replica(self, request: AttemptRequest) -> None:
        outcome = await (self._outcome_offline_too if request.spec.keep_running_offline else _outcome_of)(
            request
        )
        self._job.replica_ended(request.id.rank, outcome, workflow.time())

    async def _outcome_offline_too(self, request: AttemptRequest) -> Outcome:
        """Silence ends this attempt only once its node is deleted, or the job is cancelled."""
        job, calling = self._job, asyncio.create_task(_outcome_of(request))

        def is_over() -> bool:
            return calling.done() or request.node in job.deleted_nodes

        await workflow.wait_condition(lambda: is_over() or job.stop_as is Ending.CANCELLED)
        await wait_until(is_over, workflow.time() + request.spec.grace_period + request.node_lost_after)
        if calling.done():
            return calling.result()
        calling.cancel()
        with suppress(ActivityError, asyncio.CancelledError):
            await calling
        return without_result(Ending.LOST, f"Node {request.node} was {'deleted' if is_over() else 'silent'}.")


async def _report(array: str, record: JobRecord) -> None:
    ended = IndexEnded(index=record.index or 0, state=record.state)
    if isinstance(record, PackRecord):
        ended = ended.but(index=record.first, pack=record.ended)
    await workflow.execute_local_activity_method(
        JobActivities.report,
        IndexReport(array=array, ended=ended),
        start_to_close_timeout=timedelta(seconds=60),
        retry_policy=UNTIL_DONE,
    )


def _node_queue(request: AttemptRequest) -> str:
    return names.node_task_queue(request.pool, request.node)


async def _outcome_of(request: AttemptRequest) -> Outcome:
    """A call with no outcome is made again, and attaches. Only a node that takes no call is lost."""
    silence = silence_limit(request.node_lost_after)
    patience, errors = min(_PICK_UP_SECONDS, request.node_lost_after), 0
    while True:
        limit = timedelta(seconds=silence if request.is_repeat else first_call_limit(request.node_lost_after))
        timeout = None
        try:
            outcome: Outcome | None = await workflow.execute_activity(
                names.RUN_ATTEMPT_ACTIVITY,
                request,
                result_type=_MAYBE_OUTCOME,
                task_queue=_node_queue(request),
                schedule_to_start_timeout=timedelta(seconds=patience),
                start_to_close_timeout=NO_LIMIT if request.is_repeat else limit,
                heartbeat_timeout=limit if request.is_repeat else None,
                retry_policy=ONCE,
                summary=job_page.attempt_label(request),
            )
            if outcome:
                return outcome
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise
            timeout = error.cause.type if isinstance(error.cause, ActivityTimeoutError) else None
        if timeout is TimeoutType.SCHEDULE_TO_START:
            if request.is_repeat:
                lost_after = format_duration(request.node_lost_after)
                return without_result(Ending.LOST, f"Node {request.node} was silent for {lost_after}.")
            return without_result(Ending.RETURNED, f"Node {request.node} did not pick the job up.")
        request, patience = (
            request.but(is_repeat=True),
            request.lost_after - (limit.total_seconds() if timeout else 0),
        )
        errors = 0 if timeout else errors + 1
        if errors > 2:
            await workflow.sleep(min(errors, silence / 2))


async def _stop(request: AttemptRequest, ending: Ending) -> None:
    """If this never arrives, the node is lost, and the attempt's lease stops it."""
    with suppress(ActivityError):
        await workflow.execute_activity(
            names.STOP_ATTEMPT_ACTIVITY,
            StopRequest(id=request.id, ending=ending),
            task_queue=_node_queue(request),
            schedule_to_close_timeout=min(
                timedelta(seconds=request.lost_after * 2 + _PICK_UP_SECONDS), NO_LIMIT
            ),
            start_to_close_timeout=timedelta(seconds=10),
            retry_policy=UNTIL_DONE,
            summary=f"stop attempt {request.id.number}: {ending}",
        )
