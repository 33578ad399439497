"""Makes specs into workflows and schedules."""

import asyncio
import base64
import hashlib
import os
import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.client.internal.files.schedule_checks import check_zone
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.keys import signing_key
from mulligan.client.internal.submit import schedules
from mulligan.client.internal.submit.earlier_jobs import announce_followers
from mulligan.engine import names
from mulligan.engine.attempt.signature import ANY_RUN, sign
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.documents.dependency_graph import Written, link
from mulligan.engine.documents.python_job import Job, spec_of
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.payloads import size_problem
from mulligan.engine.model import json_bytes, stored_moment
from mulligan.engine.spec.job import MOST_SPEC_BYTES, JobSpec
from mulligan.engine.spec.source import Origin

_SETTLE_SECONDS = 2.0


class Submission(NamedTuple):
    id: str
    envelope: Envelope
    # It is started after every submission of a lower stage, so its predecessors are there before it.
    stage: int = 0
    schedule: str | None = None


@dataclass
class Receipts:
    """How far a submission has come, by position."""

    created: dict[int, bool] = field(default_factory=dict)
    # Sent, so the server may have taken them.
    unanswered: set[int] = field(default_factory=set)


def _letters(data: bytes, count: int) -> str:
    return base64.b32encode(data).decode().lower()[:count]


def _id_of(pool: str, spec: JobSpec) -> str:
    if spec.client_id:
        return "job-" + _letters(
            hashlib.sha256("\0".join((pool, spec.queue, spec.client_id)).encode()).digest(), 20
        )
    plain = unicodedata.normalize("NFKD", spec.name).encode("ascii", "ignore").decode().lower()
    return f"{re.sub('[^a-z0-9]+', '-', plain)[:24].strip('-') or 'job'}-{_letters(os.urandom(10), 10)}"


def prepare(
    pool: str,
    jobs: Sequence[Written],
    *,
    caller: str | None = None,
    now: float | None = None,
    numbers: Sequence[int] = (),
) -> list[Submission]:
    """Ids are known before anything is sent, so an interrupted submission can be undone.

    `numbers` are for the jobs with `numericId`, in order.
    """
    job_set, submitted_at = f"set-{_letters(os.urandom(5), 8)}", stored_moment(now or time.time())
    unused, submitter, key = map(str, numbers), this_person(), signing_key()
    ids = [(spec.numeric_id and next(unused, None)) or _id_of(pool, spec) for spec, _ in jobs]
    submissions = []
    for position, ((spec, origin), links) in enumerate(zip(jobs, link(jobs), strict=True)):
        if spec.schedule:
            check_zone(spec.schedule, origin)
        envelope = Envelope(
            pool=pool,
            spec=_in_set(spec, spec.job_set_id or (spec.name if spec.schedule else job_set), origin),
            submitted_at=None if spec.schedule else submitted_at,
            submitted_by=submitter,
            position=position,
            caller=caller,
            predecessors=tuple(ids[each] if isinstance(each, int) else each for each in links.predecessors),
            may_fail=tuple(
                place for place, must_succeed in enumerate(links.predecessors.values()) if not must_succeed
            ),
            followers=tuple(ids[each] for each in links.followers),
        )
        if key:
            envelope = envelope.but(
                signature=sign(key, ids[position] + ANY_RUN * bool(spec.schedule), envelope)
            )
        if problem := size_problem(envelope):
            raise InputError(origin.explain(problem))
        submissions.append(Submission(ids[position], envelope, links.stage, spec.schedule))
    return submissions


def _in_set(spec: JobSpec, job_set: str, origin: Origin) -> JobSpec:
    """The set, and a directory added since the job was read, may take it over its limit."""
    spec = spec.but(job_set_id=job_set, schedule=None)
    if json_bytes(spec) > MOST_SPEC_BYTES:
        from_fields(JobSpec, spec.model_dump(mode="json"), origin)
    return spec


def public_id(submission: Submission) -> str:
    """A schedule's runs have its submission's id, and the time."""
    envelope = submission.envelope
    return names.schedule_id(envelope.pool, envelope.spec.name) if submission.schedule else submission.id


async def submit(
    pool: PoolClient,
    submissions: Sequence[Submission],
    on_each: Callable[[], object] = lambda: None,
    receipts: Receipts | None = None,
) -> list[bool]:
    """False for each job that its clientId had already made, and each schedule that replaced another."""
    await pool.register_attributes()
    await announce_followers(pool.client, {each.id: each.envelope for each in submissions})
    receipts = receipts or Receipts()
    created, unanswered = receipts.created, receipts.unanswered
    calls: set[asyncio.Task[None]] = set()

    async def send(position: int) -> None:
        job_id, envelope, _, schedule = submissions[position]
        unanswered.add(position)
        created[position] = await (
            schedules.put(pool.client, job_id, envelope, schedule)
            if schedule
            else rpc.start_job(pool.client, job_id, envelope)
        )
        unanswered.remove(position)
        on_each()

    async def send_shielded(position: int) -> None:
        calls.add(call := asyncio.create_task(send(position)))
        await asyncio.shield(call)
        calls.remove(call)

    def stage(position: int) -> int:
        return submissions[position].stage

    try:
        for _, positions in groupby(sorted(range(len(submissions)), key=stage), stage):
            await for_each(list(positions), send_shielded)
    finally:
        # The calls that are out get a moment to end, so that it is known which jobs exist.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), _SETTLE_SECONDS)
    pool.just_started = {
        each.id: each.envelope.workflow_type
        for position, each in enumerate(submissions)
        if created[position] and not each.schedule
    }
    return [created[position] for position in range(len(submissions))]


def unscheduled(job: Job) -> Job:
    if spec_of(job).schedule:
        raise InputError("schedule: a schedule never ends, so it cannot be waited for. Use `submit`.")
    return job
