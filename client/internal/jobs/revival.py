"""Brings back the jobs that were cancelled because one that they waited for had failed, or that were held."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from itertools import compress
from typing import NamedTuple

from temporalio.client import Client, WorkflowExecution
from temporalio.common import WorkflowIDReusePolicy
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of, start_again
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import this_person
from mulligan.engine import names
from mulligan.engine.array.machine import revived_array
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.dependencies import RESUMABLE, RevivalPlan, plan_revival
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
from mulligan.engine.job.initial_state import revived_job
from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.retry.manual import NewInputs

# A job that a user cancelled ends as Canceled instead.
_CANCELLED_BY_A_FAILURE = (
    f"ExecutionStatus = 'Completed' AND {search_attributes.STATE.name} = '{State.CANCELLED}'"
)
_MOST_WARNINGS = 10


class CancelledJob(NamedTuple):
    run: WorkflowExecution
    envelope: Envelope
    record: Record

    @property
    def has_begun(self) -> bool:
        """Whether it is an array that has made jobs, or may yet, and so brings them back itself."""
        return isinstance(self.record, ArrayRecord) and (self.record.started > 0 or rpc.is_going(self.run))


async def find_cancelled(jobs: JobClient, starts: Iterable[str]) -> dict[str, CancelledJob]:
    """Find what a failure cancelled among these jobs and their followers. Call before any runs again."""
    unannounced, found = await _followers_by_search(jobs), dict[str, CancelledJob]()
    roots = dict.fromkeys(starts)

    async def visit(job_id: str) -> list[str]:
        if not (latest := await rpc.describe(jobs.pool.client, job_id)):
            return []
        with logging_failures(f"Could not read {job_id}", InputError, UnavailableError):
            run, record = await _if_it_may_return(jobs, latest)
            if record or job_id in roots:
                envelope = await envelope_of(jobs.pool.client, job_id)
                # An array brings its own jobs back, so that its counts stay right.
                if record and not envelope.array:
                    found[job_id] = CancelledJob(run, envelope, record)
                later: list[str] = await run.memo_value(names.FOLLOWERS_MEMO, [])
                return [*envelope.followers, *later, *unannounced.get(job_id, ())]
        return []

    await _walk(roots, visit)
    return found


async def find_unfinished(client: Client, starts: Iterable[str]) -> dict[str, Envelope]:
    """Find the jobs and arrays that have not ended, among these and all that wait for them."""
    found, roots = dict[str, Envelope](), dict.fromkeys(starts)

    async def visit(job_id: str) -> list[str]:
        run = await rpc.describe(client, job_id)
        is_open = bool(run and not search_attributes.state_of(run).is_final)
        with logging_failures(f"Could not read {job_id}", InputError):
            if run and (is_open or job_id in roots):
                if not (envelope := await envelope_of(client, job_id)).array and is_open:
                    found[job_id] = envelope
                return [*envelope.followers, *await run.memo_value(names.FOLLOWERS_MEMO, list[str]())]
        return []

    await _walk(roots, visit)
    return found


async def _walk(roots: Collection[str], visit: Callable[[str], Awaitable[list[str]]]) -> None:
    """Visit jobs, and then once each of the followers that a visit returns."""
    reached, seen = list(roots), set(roots)
    while reached:
        groups = await for_each(reached, visit)
        followers = dict.fromkeys(each.removesuffix(SAME_INDEX) for group in groups for each in group)
        reached = [each for each in followers if each not in seen]
        seen.update(reached)


async def plan_for(
    jobs: JobClient,
    cancelled: Mapping[str, CancelledJob],
    arrays: Mapping[str, Envelope],
    retried: Collection[str],
    doomed: Collection[str],
) -> RevivalPlan:
    """Order the cancelled jobs, and the `arrays` with jobs to retry. `doomed` are those with others left."""
    envelopes = {job: each.envelope for job, each in cancelled.items()} | dict(arrays)

    async def may_succeed(job_id: str) -> bool:
        if job_id in retried or not (run := await rpc.describe(jobs.pool.client, job_id)):
            return job_id in retried
        return search_attributes.state_of(run) not in (State.FAILED, State.CANCELLED)

    others = list(
        {each for job in cancelled.values() for each in job.envelope.predecessors} - envelopes.keys()
    )
    hopeful = set(compress(others, await for_each(others, may_succeed)))
    begun = {*arrays, *(job for job, each in cancelled.items() if each.has_begun)}
    return plan_revival(envelopes, hopeful, begun, doomed)


async def revive(client: Client, job: CancelledJob, inputs: NewInputs | None) -> bool:
    """Have a job wait again, or an array that made no jobs. Return False if someone else has done so."""
    record, envelope = job.record.but(retried_by=this_person()), job.envelope.with_inputs(inputs)
    envelope = (
        revived_array(envelope, record) if isinstance(record, ArrayRecord) else revived_job(envelope, record)
    )
    waiting = record.but(state=State.QUEUED)
    return await start_again(client, job.run, envelope, waiting, WorkflowIDReusePolicy.ALLOW_DUPLICATE)


def warn_of_blocked(plan: RevivalPlan, warn: Callable[[str], object]) -> None:
    first_in_line = [(job, cause) for job, cause in plan.blocked.items() if cause not in plan.blocked]
    for job, cause in first_in_line[:_MOST_WARNINGS]:
        warn(
            f"{job} runs after {cause}, which has not succeeded. It comes back once that is retried in full."
        )


async def _if_it_may_return(
    jobs: JobClient, run: WorkflowExecution
) -> tuple[WorkflowExecution, Record | None]:
    """Return a job's run, and its record if a failure or a hold cancelled it, or some of an array's jobs.

    A job that is closing is awaited: it tells its followers first, so a failure may be on its way down.
    """
    is_array = run.workflow_type == names.ARRAY_WORKFLOW
    states = (State.QUEUED, State.CANCELLED, *([State.RUNNING, State.FAILED] if is_array else []))
    if search_attributes.state_of(run) not in states:
        return run, None
    record = await jobs.record(run.id)
    if is_array and search_attributes.state_of(run) is State.RUNNING and record.reason not in RESUMABLE:
        left = (await jobs.pool.query(run.id, names.PROGRESS_QUERY, Envelope)).array_progress
        return run, record if left and (left.held or left.stalled) else None
    if not (_may_return(record) or (is_array and search_attributes.state_of(run).is_final)):
        return run, None
    record = await jobs.wait(run.id) if rpc.is_going(run) else record
    latest = await jobs.find(run.id)
    return latest, record if _may_return(record) and search_attributes.state_of(latest).is_final else None


def _may_return(record: Record) -> bool:
    return record.reason in RESUMABLE or (isinstance(record, ArrayRecord) and record.resumable > 0)


async def _followers_by_search(jobs: JobClient) -> dict[str, list[str]]:
    """Find cancelled followers by predecessor. One that had failed before they came does not know them."""
    followers: dict[str, list[str]] = defaultdict(list)
    # The time-skipping server has no search.
    with logging_failures("Could not search for cancelled jobs", RPCError, level=logging.INFO):
        async for run in jobs.pool.client.list_workflows(_CANCELLED_BY_A_FAILURE):
            for predecessor in await run.memo_value(names.EARLIER_MEMO, list[str]()):
                followers[predecessor.removesuffix(SAME_INDEX)].append(run.id)
                if parts := names.split_index_id(predecessor):
                    followers[parts[0]].append(run.id)
    return followers
