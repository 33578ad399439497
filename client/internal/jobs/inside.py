"""Finds where a job runs, and asks that node about its inside."""

import asyncio
import os
import time

from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.pool.keys import key_for
from mulligan.engine import names
from mulligan.engine.attempt.inside import Inside, InsideAnswer, InsideQuery, Purpose
from mulligan.engine.attempt.keys import secret_with_nodes
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.sealing import opened_answer
from mulligan.engine.attempt.signature import signed_query
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.people import user_of
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State

# A job counts as running a moment before its node has started it.
_START_SECONDS, _START_INTERVAL = 3.0, 0.2


async def query_for(jobs: JobClient, record: JobRecord, rank: int, purpose: Purpose) -> InsideQuery:
    """Make the query for a job's running attempt. Raise `InputError` if it has none."""
    job = record.id
    if record.state.is_final:
        raise InputError(f"{job} has ended ({record.state}). See `mulligan logs {job}`.")
    if record.state is not State.RUNNING or not record.attempts or record.attempts[-1].finished_at:
        raise InputError(f"{job} is not running. `mulligan why {job}` says what it waits for.")
    attempt = record.attempts[-1]
    nodes = [each.node for each in attempt.replicas] if attempt.replicas else [attempt.node]
    if rank >= len(nodes):
        raise InputError(f"--rank: {job} has no rank {rank}. Its ranks run from 0 to {len(nodes) - 1}.")
    return InsideQuery(
        pool=(await jobs.pool_of(job)).name,
        node=nodes[rank],
        id=AttemptId(job=job, submitted_at=record.submitted_at, number=attempt.number, rank=rank),
        purpose=purpose,
        nonce=os.urandom(16).hex(),
    )


async def ask(jobs: JobClient, query: InsideQuery) -> Inside | None:
    """Send a signed query through Temporal, and open the answer. Return None if there is none."""
    pool = await jobs.pool_of(query.id.job)
    key = found.key if (found := await key_for(pool)) else None
    if not (answer := await pool.ask_node(names.INSIDE_WORKFLOW, signed_query(key, query), InsideAnswer)):
        return None
    if not (inside := opened_answer(answer, secret_with_nodes(key) if key else None, query)):
        raise UnavailableError(
            f"the answer of node {query.node} was not sealed for your key, so it may be another's. "
            "Give the node the pool's key."
        )
    return inside


async def look_inside(jobs: JobClient, job: str, rank: int, purpose: Purpose) -> tuple[InsideQuery, Inside]:
    """Look inside a job that runs, or raise an error that says why that cannot be done."""
    record = await jobs.one_job(job)
    if names.is_pack_id(job):
        raise InputError(f"{job} is a pack. Name the index that runs, as in {job.rpartition('.')[0]}.7.")
    owner = record.submitted_by
    if purpose != "processes" and owner and user_of(owner) != user_of(this_person()):
        raise InputError(f"{job} belongs to {owner}. Only its owner can enter it.")
    query, give_up = await query_for(jobs, record, rank, purpose), time.monotonic() + _START_SECONDS
    while (inside := await ask(jobs, query)) and inside.state == "starting" and time.monotonic() < give_up:
        await asyncio.sleep(_START_INTERVAL)
    if not inside:
        raise UnavailableError(
            f"node {query.node} runs {job}, and does not answer. Start its agent again, with this release."
        )
    if inside.state == "running":
        return query, inside
    awaited = "its files, its image or its terminal"
    problems = {
        "starting": f"has not started on {query.node} yet. It waits for {awaited}. Try again later.",
        "paused": f"is paused, so nothing can start in it. `mulligan why {job}` says for what.",
        "ended": f"has ended on {query.node}, or is being stopped. See `mulligan logs {job}`.",
        "older": "was started by an earlier release, which cannot be asked. Its next attempt can.",
    }
    raise InputError(f"{job} {problems[inside.state]}")
