"""Makes specs into workflows and schedules."""

import base64
import getpass
import hashlib
import os
import re
import socket
import time
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.client.internal import schedules
from mulligan.client.internal.keys import signing_key
from mulligan.client.internal.pool import PoolClient
from mulligan.engine import names
from mulligan.engine.documents.dependency_graph import Written, link
from mulligan.engine.documents.python_job import Job, spec_of
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.signature import ANY_RUN, sign
from mulligan.engine.model import stored_moment
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.job import JobSpec


class Submission(NamedTuple):
    id: str
    envelope: Envelope
    # It is started after every submission of a lower stage, so its predecessors are there before it.
    stage: int = 0
    schedule: str | None = None


def _letters(data: bytes, count: int) -> str:
    return base64.b32encode(data).decode().lower()[:count]


def _id_of(pool: str, spec: JobSpec) -> str:
    if spec.client_id:
        return "job-" + _letters(
            hashlib.sha256("\0".join((pool, spec.queue, spec.client_id)).encode()).digest(), 20
        )
    plain = unicodedata.normalize("NFKD", spec.name).encode("ascii", "ignore").decode().lower()
    return f"{re.sub('[^a-z0-9]+', '-', plain)[:24].strip('-') or 'job'}-{_letters(os.urandom(10), 10)}"


def _submitter() -> str:
    user = str(os.getuid())
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return as_name(f"{user}@{socket.gethostname()}")


def prepare(
    pool: str, jobs: Sequence[Written], *, caller: str | None = None, now: float | None = None
) -> list[Submission]:
    """Ids are known before anything is sent, so an interrupted submission can be undone."""
    job_set, submitted_at = f"set-{_letters(os.urandom(5), 8)}", stored_moment(now or time.time())
    ids, submitter, key = [_id_of(pool, spec) for spec, _ in jobs], _submitter(), signing_key()
    submissions = []
    for position, ((spec, origin), links) in enumerate(zip(jobs, link(jobs), strict=True)):
        if spec.schedule:
            schedules.check_zone(spec.schedule, origin)
        envelope = Envelope(
            pool=pool,
            spec=spec.but(
                job_set_id=spec.job_set_id or (spec.name if spec.schedule else job_set), schedule=None
            ),
            submitted_at=None if spec.schedule else submitted_at,
            submitted_by=submitter,
            position=position,
            caller=caller,
            predecessors=tuple(ids[each] for each in links.predecessors),
            followers=tuple(ids[each] for each in links.followers),
        )
        if key:
            envelope = envelope.but(
                signature=sign(key, ids[position] + ANY_RUN * bool(spec.schedule), envelope)
            )
        submissions.append(Submission(ids[position], envelope, links.stage, spec.schedule))
    return submissions


def public_id(submission: Submission) -> str:
    """A schedule's runs have its submission's id, and the time."""
    envelope = submission.envelope
    return names.schedule_id(envelope.pool, envelope.spec.name) if submission.schedule else submission.id


async def submit(
    pool: PoolClient, submissions: Sequence[Submission], on_each: Callable[[], object] = lambda: None
) -> list[bool]:
    """False for each job that its clientId had already made, and each schedule that replaced another."""
    await pool.register_attributes()
    created: dict[int, bool] = {}

    async def send(position: int) -> None:
        job_id, envelope, _, schedule = submissions[position]
        created[position] = await (
            schedules.put(pool.client, job_id, envelope, schedule)
            if schedule
            else rpc.start_job(pool.client, job_id, envelope)
        )
        on_each()

    def stage(position: int) -> int:
        return submissions[position].stage

    for _, positions in groupby(sorted(range(len(submissions)), key=stage), stage):
        await for_each(list(positions), send)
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
