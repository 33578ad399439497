"""One run of a set that has `maxFailures` or a schedule: a shell over `engine/job/set_run.py`."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from mulligan.activities.control.array import ArrayActivities
from mulligan.activities.control.job import JobActivities
from mulligan.activities.control.job_set import SetActivities
from mulligan.activities.temporal.search_attributes import STATE
from mulligan.engine import names
from mulligan.engine.job.dependencies import PredecessorEnded
from mulligan.engine.job.set_run import SetMachine, SetOutcome, SetRun
from mulligan.engine.job.state import State
from mulligan.engine.words import count
from mulligan.workflows.common import call, history_is_long, wait_until


@workflow.defn(name=names.JOB_SET_WORKFLOW)
class JobSetWorkflow:
    @workflow.init
    def __init__(self, run: SetRun) -> None:
        self._set = SetMachine(workflow.info().workflow_id, run)

    @workflow.run
    async def run(self, run: SetRun) -> SetOutcome:
        machine, audit_at = self._set, None
        workflow.upsert_search_attributes([STATE.value_set(State.RUNNING.value)])
        if run.scheduled:
            await call(SetActivities.start_set, run, f"start {count(len(run.jobs), 'job')}")
        while not machine.is_finished:
            audit_at = audit_at or machine.next_audit(workflow.time())
            if machine.must_hold:
                if (batch := machine.hold()).jobs:
                    machine.handle_held(await call(ArrayActivities.hold_jobs, batch, "hold the rest"))
            elif history_is_long():
                workflow.continue_as_new(machine.continuation())
            elif not await wait_until(
                lambda: machine.must_hold or machine.is_finished or history_is_long(), audit_at
            ):
                audit_at = None
                for ended in await call(JobActivities.find_ended, machine.unfinished):
                    machine.handle_ended(ended)
        workflow.upsert_search_attributes([STATE.value_set((outcome := machine.outcome).state.value)])
        if outcome.unsuccessful:
            raise ApplicationError(
                f"{len(outcome.unsuccessful)} of {count(len(run.jobs), 'job')} did not succeed.",
                outcome,
                non_retryable=True,
                category=ApplicationErrorCategory.BENIGN,
            )
        return outcome

    @workflow.signal(name=names.PREDECESSOR_SIGNAL)
    def job_ended(self, ended: PredecessorEnded) -> None:
        self._set.handle_ended(ended)

    @workflow.signal(name=names.RETRY_SIGNAL)
    def retry(self, jobs: list[str]) -> None:
        self._set.handle_retry(jobs)
