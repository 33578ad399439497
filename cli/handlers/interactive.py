"""Attends an interactive job: waits for its start, lends it this terminal, and sees that it ends."""

import asyncio
import math
import signal
import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from mulligan.activities.node.files.door import Farewell
from mulligan.cli.render.terminal import tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.inside import ask, query_for
from mulligan.client.internal.jobs.owners import require_own
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.engine.attempt.inside import Door
from mulligan.engine.errors import UNAVAILABLE, InputError, MulliganError
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.categories import INTERNAL, OOM, TIMEOUT
from mulligan.engine.spec.interactive import DEFAULT_SHELL, INTERACTIVE_VARIABLE
from mulligan.worker.door_routes import enter_by

_UNEXPLAINED_SECONDS = 2.0
_OF_MANY_RUNS = ("array", "matrix", "preemptible")


def as_interactive(
    words: list[str], fields: dict[str, Any], other_flags: Mapping[str, object]
) -> tuple[list[str], dict[str, Any]]:
    """Return the command and the fields of `run --interactive`."""
    for flag, value in {**other_flags, **{f"--{each}": fields.get(each) for each in _OF_MANY_RUNS}}.items():
        if value:
            raise InputError(f"{flag}: --interactive runs one command once, on this terminal. Remove one.")
    env = fields.get("env", {}) | {INTERACTIVE_VARIABLE: "1"}
    named = {} if words else {"name": "shell"}
    return words or list(DEFAULT_SHELL), named | fields | {"env": env, "failFast": True}


async def attend(jobs: JobClient, job: str) -> tuple[Record, int]:
    """Return the job's final record, and the exit status. If this is interrupted, cancel the job."""
    watcher = Watcher(jobs, warn)
    try:
        record, door = await _until_started(jobs, watcher, job)
        farewell = await enter_by(door, []) if door else None
    except MulliganError:
        await jobs.cancel([job])
        raise
    if not door:
        tell(job_text.ending(record))
        return record, 1
    # Its node ends a job whose caller has gone. This is for a node that has not noticed, or has gone itself.
    if not farewell or farewell["exit_code"] is None:
        await jobs.cancel([job])
        lost = "The connection to the job was lost, and it is not known how its command ended."
        tell(f"{farewell['message'] if farewell else lost} The job is cancelled.")
        return await jobs.record(job), UNAVAILABLE
    return await _conclude(jobs, watcher, job, len(record.attempts), farewell)


async def _until_started(jobs: JobClient, watcher: Watcher, job: str) -> tuple[Record, Door | None]:
    explain_at = time.monotonic() + _UNEXPLAINED_SECONDS
    async with aclosing(watcher.records(job)) as records:
        async for record in records:
            assert isinstance(record, JobRecord)
            if record.state is State.RUNNING and record.attempts and not record.attempts[-1].finished_at:
                query = await query_for(jobs, record, 0, "terminal")
                if (inside := await watcher.patiently(partial(ask, jobs, query))) and inside.door:
                    return record, inside.door
            elif record.state is State.QUEUED and time.monotonic() >= explain_at:
                explain_at = math.inf
                reasons = await watcher.patiently(lambda: jobs.pool.why(job))
                tell(" ".join([f"{job} waits. Ctrl-C cancels it.", *(each.words() for each in reasons)]))
    return record, None


async def _conclude(
    jobs: JobClient, watcher: Watcher, job: str, number: int, farewell: Farewell
) -> tuple[Record, int]:
    async with aclosing(watcher.records(job)) as records:
        async for record in records:
            attempt = record.attempts[number - 1]
            if attempt.decision in (Decision.RETRY, Decision.REQUEUE) and not record.state.is_final:
                await jobs.cancel([job])
    code = farewell["exit_code"] or 0
    if attempt.decision in (Decision.RETRY, Decision.REQUEUE):
        tell(f"The job {job_text.how_it_ended(attempt)} An interactive job is not run again.")
    elif record.state is State.CANCELLED:
        tell(f"The job was {job_text.ending(record)}")
    elif attempt.category in (OOM, TIMEOUT, INTERNAL, Ending.DISK):
        tell(f"The job {job_text.how_it_ended(attempt)} {attempt.message or ''}".rstrip())
    elif attempt.message:
        tell(attempt.message)
    return record, code or int(record.state is not State.SUCCEEDED)


async def attend_submitted(job: str, pool: str) -> int:
    """Attend the job of `salloc` or `srun`, which hold signals back until they have become this command."""
    async with pool_named(pool) as client:
        await require_own(client.client, [job])
        jobs = JobClient(client)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
            return (await attend(jobs, job))[1]
        except asyncio.CancelledError:
            await jobs.cancel([job])
            tell(f"Job allocation {job} has been revoked.")
            raise
