"""One array. Its jobs report to it by signal, so it can continue as new while they run."""

from typing import Any

from temporalio import workflow

from mulligan.activities.control.array import (
    ArrayActivities,
    IndexBatch,
    LooseIndices,
    Reprioritization,
    RerunRequest,
)
from mulligan.activities.control.pool import PoolActivities
from mulligan.engine import names
from mulligan.engine.array.machine import ArrayMachine, RetryIndices
from mulligan.engine.job.array_messages import IndexEnded
from mulligan.engine.job.dependencies import PredecessorEnded
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.pages import job as job_page
from mulligan.workflows.common import (
    call,
    conclude,
    heeding_cancellation,
    history_is_long,
    publish,
    wait_until,
)
from mulligan.workflows.dependencies import Dependencies
from mulligan.workflows.validation import InputValidation

_AUDIT_INTERVAL = 300.0
_JOBS_A_CALL = 1_000
_SCOUTING_SECONDS = 3.0


@workflow.defn(name=names.ARRAY_WORKFLOW)
class ArrayWorkflow:
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self._input = InputValidation(arguments)
        opened = self._envelope = self._input.envelope
        self._pool = opened.pool
        self._array = ArrayMachine(workflow.info().workflow_id, opened, workflow.time())
        self._must_reprioritize = False
        self._told_to_cancel = False
        self._dependencies = Dependencies(opened, self._array.awaiting, self._array.handle_predecessor)

    @workflow.run
    async def run(self, *arguments: Any) -> ArrayRecord:
        array = self._array
        await heeding_cancellation(self._feed, array.cancel)
        if not array.is_finished:
            workflow.continue_as_new(array.continuation().as_input())
        array.record = array.final_record()
        publish(self._pool, array.record)
        return conclude(array.record)

    @workflow.signal(name=names.ENDED_SIGNAL)
    def ended(self, indices: list[IndexEnded]) -> None:
        for each in indices:
            self._array.handle(each)

    @workflow.signal(name=names.REPRIORITIZE_SIGNAL)
    def reprioritize(self, priority: float) -> None:
        self._array.record = self._array.record.but(priority=priority)
        self._must_reprioritize = True

    @workflow.signal(name=names.RETRY_SIGNAL)
    def retry(self, request: RetryIndices) -> None:
        self._array.retry(request)

    @workflow.signal(name=names.PREDECESSOR_SIGNAL)
    def predecessor_ended(self, ended: PredecessorEnded) -> None:
        self._array.handle_predecessor(ended)

    def details(self) -> str:
        return job_page.details(self._envelope, self._array.record, workflow.info().namespace)

    @workflow.query(name=names.RECORD_QUERY)
    def record(self) -> ArrayRecord:
        return self._array.record

    async def _feed(self) -> None:
        """Returns when every job has ended, or it is time to continue as new."""
        array, audit_at = self._array, workflow.time() + _AUDIT_INTERVAL
        if submitter := await self._input.vet():
            array.record = array.record.but(submitted_by=submitter)
        while not array.is_finished or self._dependencies.untold:
            publish(self._pool, record := array.final_record() if array.is_finished else array.record)
            if array.is_finished:
                await self._dependencies.tell_followers(record)
            elif self._must_cancel():
                self._told_to_cancel = True
                # The last first, so that no waiting job takes the place of one that was just stopped.
                for jobs in reversed(self._unfinished_jobs()):
                    await call(ArrayActivities.cancel_jobs, list(reversed(jobs)))
            elif self._must_reprioritize:
                self._must_reprioritize, priority = False, array.record.priority
                for jobs in self._unfinished_jobs():
                    await call(
                        ArrayActivities.reprioritize_jobs,
                        Reprioritization(jobs=tuple(jobs), priority=priority),
                    )
            elif history_is_long() and not array.is_cancelled:
                await self._audit()
                if not (self._must_cancel() or self._must_reprioritize):
                    return
            elif array.is_awaiting:
                await self._dependencies.wait(lambda: not array.is_awaiting)
            elif array.can_retry:
                jobs = {names.index_id(array.record.id, index): index for index in array.take_retries()}
                await call(
                    ArrayActivities.retry_jobs, RerunRequest(jobs=tuple(jobs), failed_by=array.retry_up_to)
                )
            elif array.can_start_loose:
                batch = LooseIndices(
                    envelope=array.envelope_for_indices(workflow.time()), loose=array.take_loose()
                )
                await call(ArrayActivities.start_loose, batch)
            elif array.wants_advice:
                array.advise(await call(ArrayActivities.advise, self._envelope.but(array_progress=None)))
            elif array.can_start:
                envelope, (indices, packs) = array.envelope_for_indices(workflow.time()), array.start()
                await call(
                    ArrayActivities.start_indices,
                    IndexBatch(envelope=envelope, indices=tuple(indices), packs=tuple(packs)),
                )
            elif array.is_scouting:
                if not await wait_until(self._has_work, workflow.time() + _SCOUTING_SECONDS):
                    array.send_more_scouts()
            elif not await wait_until(self._has_work, audit_at):
                await self._audit()
                audit_at = workflow.time() + _AUDIT_INTERVAL

    def _must_cancel(self) -> bool:
        return self._array.is_cancelled and not self._told_to_cancel

    def _has_work(self) -> bool:
        return (
            self._array.can_start
            or self._array.can_start_loose
            or self._array.can_retry
            or self._array.is_finished
            or self._must_cancel()
            or self._must_reprioritize
        )

    def _unfinished_jobs(self) -> list[dict[str, int]]:
        pairs = list(self._array.members.items())
        return [dict(pairs[first : first + _JOBS_A_CALL]) for first in range(0, len(pairs), _JOBS_A_CALL)]

    async def _audit(self) -> None:
        """A job reports before it closes, so one that closed without a report was terminated."""
        for jobs in self._unfinished_jobs():
            for job in await call(PoolActivities.find_gone, list(jobs)):
                self._array.handle_gone(job, jobs[job])
