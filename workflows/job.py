"""One job: a shell that carries out its state machine's instructions. Its result is the job's record."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow

from mulligan.activities.control.job import IndexReport, JobActivities
from mulligan.engine import names
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Foresight, Outcome
from mulligan.engine.job.dependencies import PredecessorEnded
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.instructions import (
    CheckPack,
    Post,
    ReportToArray,
    SetTimeLimit,
    StartAttempt,
    StopAttempt,
    Wait,
)
from mulligan.engine.job.loop import drive
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.people import as_recorded
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pages import job as job_page
from mulligan.engine.pool.messages import Answer, Grant
from mulligan.engine.reports.usage import usage_of
from mulligan.engine.retry.manual import NewInputs
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.spec.durations import LONGEST
from mulligan.workflows import common, dependencies
from mulligan.workflows.node_calls import check_pack, run_replica, stop_replica, tell_time_limit
from mulligan.workflows.telemetry import JobTelemetry
from mulligan.workflows.validation import InputValidation, bounds_payloads
from mulligan.workflows.webhook import Announcer


@workflow.defn(name=names.JOB_WORKFLOW)
class JobWorkflow:
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self._input = InputValidation(arguments)
        self._envelope = self._input.envelope
        self._job = JobMachine(workflow.info().workflow_id, self._envelope, workflow.time(), bounds_payloads)
        dependencies.restore_later_followers(self._job.dependencies)
        self._shell = _WorkflowShell(self._envelope, self._job)
        self._announcer = Announcer(self._envelope)

    @workflow.run
    async def run(self, *arguments: Any) -> JobRecord:
        await common.heeding_cancellation(self._drive, self._shell.cancel)
        record = self._job.whole_record
        if not record.state.is_final:
            envelope = self._envelope.with_inputs(self._job.new_inputs).but(progress=self._job.progress)
            workflow.continue_as_new(
                self._input.next_input(envelope),
                memo=dependencies.memo_to_carry(self._job.dependencies, envelope),
            )
        usage = usage_of(record, self._envelope.spec, workflow.time())
        if usage and _keeps_usage():
            workflow.upsert_memo({names.USAGE_MEMO: usage})
        return common.conclude(record, self._job.progress.params, self._job.last_condition)

    @workflow.signal(name=names.ANSWER_SIGNAL)
    def answer(self, answer: Answer) -> None:
        self._job.handle(answer, workflow.time())

    @workflow.signal(name=names.REPRIORITIZE_SIGNAL)
    def reprioritize(self, priority: float, by: str | None = None) -> None:
        if by:
            self.reprioritized_by(by)
        self._job.handle_priority(priority)
        # The pool picks its victims by the priorities of running jobs.
        if self._job.phase is Phase.RUNNING and workflow.patched(names.RESENDS_PRIORITY_PATCH):
            self._job.handle_resend()

    @workflow.signal(name=names.REPRIORITIZED_BY_SIGNAL)
    def reprioritized_by(self, person: str) -> None:
        """Take the person's name from a signal of its own, as stored histories may have it."""
        self._job.handle_reprioritizer(as_recorded(person))

    @workflow.signal(name=names.TIME_LIMIT_SIGNAL)
    def time_limit(self, seconds: float) -> None:
        if 0 < seconds <= LONGEST:
            self._job.handle_time_limit(seconds)

    @workflow.signal(name=names.END_COOLDOWN_SIGNAL)
    def end_cooldown(self, templates: list[str]) -> None:
        self._job.handle_cooldown_end(templates, workflow.time())

    @workflow.signal(name=names.PREDECESSOR_SIGNAL)
    def predecessor_ended(self, ended: PredecessorEnded) -> None:
        self._job.handle_predecessor(ended)

    @workflow.signal(name=names.INPUTS_SIGNAL)
    def new_inputs(self, inputs: NewInputs) -> None:
        self._job.handle_inputs(inputs)

    @workflow.signal(name=names.HOLD_SIGNAL)
    def hold(self, why: str | None) -> None:
        self._job.handle_hold(why)

    @workflow.signal(name=names.ADD_FOLLOWERS_SIGNAL)
    def add_followers(self, followers: list[str]) -> None:
        dependencies.add_followers(self._job.dependencies, followers)

    @workflow.signal(name=names.CANCEL_INDICES_SIGNAL)
    def cancel_indices(self, cancellations: Cancellations) -> None:
        self._job.handle_cancel_indices(cancellations)

    @workflow.signal(name=names.LOOK_SIGNAL)
    def look(self) -> None:
        self._job.handle_look(workflow.time())

    @workflow.signal(name=names.UNPACK_SIGNAL)
    def unpack(self) -> None:
        self._job.handle_unpack()

    @workflow.signal(name=names.RESEND_SIGNAL)
    def resend(self) -> None:
        self._job.handle_resend()

    @workflow.signal(name=names.NODE_DELETED_SIGNAL)
    def node_deleted(self, node: str) -> None:
        self._job.handle_node_deleted(node)

    @workflow.query(name=names.RECORD_QUERY)
    def record(self) -> JobRecord:
        return self._job.whole_record

    @workflow.query(name=names.PARAMS_QUERY)
    def params(self) -> AttemptParams:
        return self._job.progress.params

    @workflow.query(name=names.FORESEE_QUERY)
    def foresee(self, attempt: AttemptId, outcome: Outcome) -> Foresight:
        return self._job.foresee(attempt, outcome, workflow.time())

    def details(self) -> str:
        return job_page.details(self._envelope, self._job.record, workflow.info().namespace)

    async def _drive(self) -> None:
        if submitter := await self._input.validate_input():
            self._job.handle_submitter(submitter)
        if self._input.lacks_defaults and not self._job.record.state.is_final:
            return
        if self._job.phase is Phase.AWAITING or self._job.dependencies.failure:
            await common.post_standing(self._envelope.pool, self._job.record)
        await drive(self._job, self._shell)
        await self._announcer.announce(self._job.record)


def _keeps_usage() -> bool:
    """Whether this run writes its usage to its memo.

    A patch costs a marker and an update of the index, so a job that was started with the flag needs none.
    The flag is in the memo because an older worker, during an upgrade, would refuse a new field of the input.
    """
    if names.KEEPS_USAGE_MEMO not in workflow.info().raw_memo:
        return workflow.patched(names.KEEPS_USAGE_PATCH)
    if workflow.unsafe.is_replaying():
        # Such a worker left the marker all the same, and a replay must ask for each marker.
        workflow.patched(names.KEEPS_USAGE_PATCH)
    return True


class _WorkflowShell:
    """The engine's `JobShell`, on Temporal."""

    now = staticmethod(workflow.time)
    history_is_long = staticmethod(common.history_is_long)
    check_predecessors = staticmethod(dependencies.check_predecessors)
    notify_followers = staticmethod(dependencies.notify_followers)

    def __init__(self, envelope: Envelope, job: JobMachine) -> None:
        self._pool, self._job = envelope.pool, job
        self._telemetry = JobTelemetry(envelope, job)
        self._published: JobRecord | None = None
        self._replicas: list[asyncio.Task[None]] = []
        # The calls that nothing waits for. A task is lost without a reference to it.
        self._stops: list[asyncio.Task[None]] = []
        self._new_limits: list[asyncio.Task[None]] = []
        self._checks: set[asyncio.Task[None]] = set()
        self._was_cancelled_before_plan = False

    def cancel(self, by: str | None) -> None:
        self._was_cancelled_before_plan = self._job.phase is Phase.PLANNING
        self._job.handle_cancel(by)

    def publish(self) -> None:
        if self._job.record is not self._published:
            self._published = self._job.record
            common.publish(self._pool, self._job.record)
            self._telemetry.observe()

    async def post(self, instruction: Post) -> Grant | None:
        if self._was_cancelled_before_plan and workflow.patched(names.COMMITS_CANCELLATION_PATCH):
            # A plan that came during a closing task would have it run again, with the plan first. The job
            # would then fail, after telling others that it was cancelled. A timer ends the task before that.
            self._was_cancelled_before_plan = False
            await workflow.sleep(0.001)
        grant = await common.post(self._pool, instruction.update, awaits_grant=instruction.awaits_grant)
        if self._replicas:
            await self._yield_to_replicas()
        return grant

    async def start_attempt(self, instruction: StartAttempt) -> None:
        self._replicas = [asyncio.create_task(self._run_replica(each)) for each in instruction.requests]
        await self._yield_to_replicas()

    async def stop_attempt(self, instruction: StopAttempt) -> None:
        self._stops = [
            asyncio.create_task(stop_replica(each, instruction.ending)) for each in instruction.requests
        ]
        await self._yield_to_replicas()

    async def set_time_limit(self, instruction: SetTimeLimit) -> None:
        self._new_limits += (
            asyncio.create_task(tell_time_limit(each, instruction)) for each in instruction.requests
        )
        await self._yield_to_replicas()

    async def check_pack(self, instruction: CheckPack) -> None:
        async def check() -> None:
            progress = await check_pack(instruction)
            self._job.handle_progress(instruction.check.id, progress, workflow.time())

        self._checks.add(task := asyncio.create_task(check()))
        task.add_done_callback(self._checks.discard)
        await self._yield_to_replicas()

    async def report_to_array(self, instruction: ReportToArray) -> None:
        await workflow.execute_local_activity_method(
            JobActivities.report,
            IndexReport(array=instruction.array, ended=instruction.ended),
            start_to_close_timeout=timedelta(seconds=60),
            retry_policy=common.UNTIL_DONE,
        )

    async def wait(self, instruction: Wait) -> None:
        await common.wait_until(
            lambda: not self._job.is_waiting or self._replicas_are_done,
            instruction.until,
            job_page.wait_label(self._job),
        )
        await self._collect_replicas()

    async def _run_replica(self, request: AttemptRequest) -> None:
        assert self._job.attempt
        outcome = await run_replica(request, self._job.attempt)
        self._job.handle_outcome(request.id.rank, outcome, workflow.time())

    @property
    def _replicas_are_done(self) -> bool:
        return bool(self._replicas) and all(replica.done() for replica in self._replicas)

    async def _yield_to_replicas(self) -> None:
        """Let the replicas' tasks issue commands before the next instruction, as in stored histories."""
        await workflow.wait_condition(lambda: True)
        await self._collect_replicas()

    async def _collect_replicas(self) -> None:
        """Collect the replicas' tasks once they are done, and raise the error of any that failed."""
        if self._replicas_are_done:
            replicas, self._replicas = self._replicas, []
            await asyncio.gather(*replicas)


@workflow.defn(name=names.JOB_NUMBER_WORKFLOW)
class JobNumberWorkflow:
    """Claims a number for a job's id: Temporal refuses a second workflow of the same id."""

    @workflow.run
    async def run(self) -> None:
        pass
