"""One array: a shell over its state machine. Its jobs report by signal, so it can continue as new."""

from typing import Any, assert_never

from temporalio import workflow

from mulligan.activities.control.array import ArrayActivities
from mulligan.activities.control.pool import PoolActivities
from mulligan.engine import names
from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.instructions import (
    AskForEstimate,
    AuditJobs,
    CancelInPack,
    CancelJobs,
    GiveInputs,
    ReprioritizeJobs,
    RetryJobs,
    SetTimeLimits,
    StartIndices,
    StartUnpacked,
)
from mulligan.engine.array.machine import ArrayMachine
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.job.dependencies import CheckPredecessors, HoldJobs, NotifyFollowers, PredecessorEnded
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.instructions import Finish, Wait
from mulligan.engine.job.pack_record import IndexEnded
from mulligan.engine.job.people import as_recorded
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.job.state import State
from mulligan.engine.pages import job as job_page
from mulligan.engine.retry.manual import NewInputs
from mulligan.engine.spec.durations import LONGEST
from mulligan.workflows import dependencies
from mulligan.workflows.common import (
    call,
    conclude,
    heeding_cancellation,
    history_is_long,
    post_standing,
    publish,
    wait_until,
)
from mulligan.workflows.validation import InputValidation, bounds_payloads
from mulligan.workflows.webhook import Announcer


@workflow.defn(name=names.ARRAY_WORKFLOW)
class ArrayWorkflow:
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self._input = InputValidation(arguments)
        self._envelope = self._input.envelope
        self._array = ArrayMachine(
            workflow.info().workflow_id, self._envelope, workflow.time(), bounds_payloads
        )
        dependencies.restore_later_followers(self._array.dependencies)
        self._announcer = Announcer(self._envelope)

    @workflow.run
    async def run(self, *arguments: Any) -> ArrayRecord:
        await heeding_cancellation(self._drive, self._array.handle_cancel)
        if not self._array.is_finished:
            envelope = self._array.continuation()
            workflow.continue_as_new(
                self._input.next_input(envelope),
                memo=dependencies.memo_to_carry(self._array.dependencies, envelope),
            )
        publish(self._envelope.pool, record := self._array.close())
        return conclude(record)

    @workflow.signal(name=names.ENDED_SIGNAL)
    def ended(self, indices: list[IndexEnded]) -> None:
        for each in indices:
            self._array.handle_ended(each)

    @workflow.signal(name=names.REPRIORITIZE_SIGNAL)
    def reprioritize(self, priority: float, by: str | None = None) -> None:
        if by:
            self.reprioritized_by(by)
        self._array.handle_priority(priority)

    @workflow.signal(name=names.REPRIORITIZED_BY_SIGNAL)
    def reprioritized_by(self, person: str) -> None:
        """Take the person's name from a signal of its own, as stored histories may have it."""
        self._array.handle_reprioritizer(as_recorded(person))

    @workflow.signal(name=names.TIME_LIMIT_SIGNAL)
    def time_limit(self, seconds: float) -> None:
        if 0 < seconds <= LONGEST:
            self._array.handle_time_limit(seconds)

    @workflow.signal(name=names.RETRY_SIGNAL)
    def retry(self, request: RetryIndices) -> None:
        self._array.handle_retry(request)
        if request.overrides and request.overrides.inputs:
            self.new_inputs(request.overrides.inputs)

    @workflow.signal(name=names.INPUTS_SIGNAL)
    def new_inputs(self, inputs: NewInputs) -> None:
        self._array.handle_inputs(inputs)
        if inputs.digest:
            workflow.upsert_memo({names.INPUTS_MEMO: inputs.digest})

    @workflow.signal(name=names.CANCEL_INDICES_SIGNAL)
    def cancel_indices(self, asked: Cancellations) -> None:
        self._array.handle_cancel_indices(asked)

    @workflow.signal(name=names.HOLD_SIGNAL)
    def hold(self, why: str) -> None:
        self._array.handle_hold(why)

    @workflow.signal(name=names.PREDECESSOR_SIGNAL)
    def predecessor_ended(self, ended: PredecessorEnded) -> None:
        self._array.handle_predecessor(ended)

    @workflow.signal(name=names.ADD_FOLLOWERS_SIGNAL)
    def add_followers(self, followers: list[str]) -> None:
        dependencies.add_followers(self._array.dependencies, followers)

    @workflow.query(name=names.RECORD_QUERY)
    def record(self) -> ArrayRecord:
        return self._array.record

    @workflow.query(name=names.CANCELLED_QUERY)
    def cancelled(self) -> Cancellations:
        return self._array.cancelled

    @workflow.query(name=names.PROGRESS_QUERY)
    def progress(self) -> Envelope:
        """Give what `retry` goes on from."""
        return self._array.left or self._array.continuation()

    def details(self) -> str:
        return job_page.details(self._envelope, self._array.record, workflow.info().namespace)

    async def _drive(self) -> None:
        """Carry out the array's instructions until every job has ended, or it should continue as new."""
        array, pool = self._array, self._envelope.pool
        if submitter := await self._input.validate_input():
            array.handle_submitter(submitter)
        if self._input.lacks_defaults and not array.is_finished:
            return
        if array.record.succeeded < array.record.size:
            await post_standing(pool, array.record)
        while True:
            instruction = array.step(workflow.time(), history_is_long=history_is_long())
            if isinstance(instruction, Finish) and array.is_finished:
                if array.final_record().state is State.SUCCEEDED:
                    await post_standing(pool, array.final_record())
                await self._announcer.announce(array.final_record())
                return
            publish(pool, array.final_record() if isinstance(instruction, NotifyFollowers) else array.record)
            match instruction:
                case StartIndices():
                    await call(ArrayActivities.start_indices, instruction)
                case StartUnpacked():
                    await call(ArrayActivities.start_unpacked, instruction)
                case RetryJobs():
                    await call(ArrayActivities.retry_jobs, instruction)
                case ReprioritizeJobs():
                    await call(ArrayActivities.reprioritize_jobs, instruction)
                case SetTimeLimits():
                    await call(ArrayActivities.set_time_limits, instruction)
                case CancelJobs():
                    await call(ArrayActivities.cancel_jobs, instruction)
                case CancelInPack():
                    await call(ArrayActivities.cancel_in_pack, instruction)
                case GiveInputs():
                    await call(ArrayActivities.give_inputs, instruction)
                case HoldJobs():
                    await call(ArrayActivities.hold_jobs, instruction)
                case AuditJobs(jobs):
                    array.handle_gone(await call(PoolActivities.find_gone, jobs))
                case AskForEstimate(envelope):
                    array.handle_estimate(await call(ArrayActivities.estimate_packs, envelope))
                case CheckPredecessors():
                    for ended in await dependencies.check_predecessors(instruction):
                        array.handle_predecessor(ended)
                case NotifyFollowers():
                    await dependencies.notify_followers(instruction)
                case Wait(until):
                    awaited = len(array.dependencies.unfinished)
                    label = job_page.predecessors_label(awaited) if array.is_awaiting else None
                    if not await wait_until(lambda: not array.is_waiting, until, label):
                        array.handle_timeout()
                case Finish():
                    return
                case _:
                    assert_never(instruction)
