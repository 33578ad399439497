"""Brings back the jobs that were cancelled because one that they waited for had failed."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from temporalio.client import WorkflowExecution
from temporalio.common import WorkflowIDReusePolicy
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of, start_again
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.submit.earlier_jobs import announce_followers
from mulligan.engine import names
from mulligan.engine.array.machine import revived_array
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.dependencies import DEPENDENCY_FAILED, plan_revival
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import revived_job
from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State

# A job that a user cancelled ends as Canceled instead.
_CANCELLED_BY_A_FAILURE = (
    f"ExecutionStatus = 'Completed' AND {search_attributes.STATE.name} = '{State.CANCELLED}'"
)
_MOST_WARNINGS = 10


class CancelledJob(NamedTuple):
    run: WorkflowExecution
    envelope: Envelope
    record: Record


async def find_cancelled(jobs: JobClient, starts: Iterable[str]) -> dict[str, CancelledJob]:
    """Find what a failure cancelled among these jobs and their followers. Call before any runs again."""
    unannounced, found = await _followers_by_search(jobs), dict[str, CancelledJob]()
    reached = list(roots := dict.fromkeys(starts))
    seen = set(reached)

    async def visit(job_id: str) -> list[str]:
        if not (latest := await rpc.describe(jobs.pool.client, job_id)):
            return []
        with logging_failures(f"Could not read {job_id}", InputError, UnavailableError):
            run, record = await _if_cancelled_by_a_failure(jobs, latest)
            if record or job_id in roots:
                envelope = await envelope_of(jobs.pool.client, job_id)
                # An array has counted its job as cancelled, and would not hear of a new run.
                if record and not envelope.array:
                    found[job_id] = CancelledJob(run, envelope, record)
                later: list[str] = await run.memo_value(names.FOLLOWERS_MEMO, [])
                return [*envelope.followers, *later, *unannounced.get(job_id, ())]
        return []

    while reached:
        followers = dict.fromkeys(each for group in await for_each(reached, visit) for each in group)
        reached = [each for each in followers if each not in seen]
        seen.update(reached)
    return found


async def revive(
    jobs: JobClient,
    cancelled: dict[str, CancelledJob],
    doomed: Collection[str],
    warn: Callable[[str], object],
) -> list[str]:
    """Revive jobs, once the failed ones run again. `doomed` are arrays with other failed jobs left."""
    client, envelopes = jobs.pool.client, {job: each.envelope for job, each in cancelled.items()}

    async def may_succeed(job_id: str) -> bool:
        if job_id in doomed or not (run := await rpc.describe(client, job_id)):
            return False
        return search_attributes.state_of(run) not in (State.FAILED, State.CANCELLED)

    async def start(job_id: str) -> bool:
        run, envelope, record = cancelled[job_id]
        record = record.but(retried_by=this_person())
        envelope = (
            revived_array(envelope, record)
            if isinstance(record, ArrayRecord)
            else revived_job(envelope, record)
        )
        waiting = record.but(state=State.QUEUED)
        return await start_again(client, run, envelope, waiting, WorkflowIDReusePolicy.ALLOW_DUPLICATE)

    others = list(
        {each for envelope in envelopes.values() for each in envelope.predecessors} - envelopes.keys()
    )
    hopeful = {each for each, may in zip(others, await for_each(others, may_succeed), strict=True) if may}
    plan, revived = plan_revival(envelopes, hopeful), list[str]()
    for stage in plan.stages:
        await announce_followers(client, {job: envelopes[job] for job in stage})
        revived += (job for job, is_new in zip(stage, await for_each(stage, start), strict=True) if is_new)
    first_in_line = [(job, cause) for job, cause in plan.blocked.items() if cause not in plan.blocked]
    for job, cause in first_in_line[:_MOST_WARNINGS]:
        warn(
            f"{job} runs after {cause}, which has not succeeded. It comes back once that is retried in full."
        )
    return revived


async def _if_cancelled_by_a_failure(
    jobs: JobClient, run: WorkflowExecution
) -> tuple[WorkflowExecution, Record | None]:
    """Return a job's run, and its record if a failure cancelled it. A job that is closing is awaited.

    A failure may still be on its way down the graph, since a job tells its followers before it closes.
    """
    is_open_array = run.workflow_type == names.ARRAY_WORKFLOW and rpc.is_going(run)
    if not is_open_array and search_attributes.state_of(run) not in (State.QUEUED, State.CANCELLED):
        return run, None
    if (record := await jobs.record(run.id)).reason != DEPENDENCY_FAILED:
        return run, None
    record = await jobs.wait(run.id) if rpc.is_going(run) else record
    latest = await jobs.find(run.id)
    is_still_cancelled = (
        record.reason == DEPENDENCY_FAILED and search_attributes.state_of(latest) is State.CANCELLED
    )
    return latest, record if is_still_cancelled else None


async def _followers_by_search(jobs: JobClient) -> dict[str, list[str]]:
    """Find cancelled followers by predecessor. One that had failed before they came does not know them."""
    followers: dict[str, list[str]] = defaultdict(list)
    # The time-skipping server has no search.
    with logging_failures("Could not search for cancelled jobs", RPCError, level=logging.INFO):
        async for run in jobs.pool.client.list_workflows(_CANCELLED_BY_A_FAILURE):
            for predecessor in await run.memo_value(names.EARLIER_MEMO, list[str]()):
                followers[predecessor].append(run.id)
    return followers
