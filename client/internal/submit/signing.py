"""Gives staged jobs their ids, their links and their signatures."""

import base64
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mulligan.client.internal.files.schedule_checks import check_zone
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.pool.keys import ClientKey
from mulligan.client.internal.submit import job_sets
from mulligan.client.internal.submit.submission import Submission
from mulligan.engine import names
from mulligan.engine.attempt.cache import fingerprint_of
from mulligan.engine.attempt.keys import secret_with_nodes
from mulligan.engine.attempt.sealing import NONCE_BYTES, with_sealed_variables
from mulligan.engine.attempt.signature import sign
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.documents.dependency_graph import GraphEdges, Written, link
from mulligan.engine.documents.pipelines import with_ids_of_producers
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope, linked_id
from mulligan.engine.job.payloads import size_problem
from mulligan.engine.model import json_bytes, stored_moment
from mulligan.engine.spec.job import MOST_SPEC_BYTES, JobSpec
from mulligan.engine.spec.source import Origin
from mulligan.engine.words import id_stem


def _letters(data: bytes, count: int) -> str:
    return base64.b32encode(data).decode().lower()[:count]


def _id_of(pool: str, spec: JobSpec, account: str | None) -> str:
    if spec.client_id:
        # A person could read neither the log nor the outputs of another's job.
        scope = (pool, spec.queue, spec.client_id, *filter(None, [account]))
        return "job-" + _letters(hashlib.sha256("\0".join(scope).encode()).digest(), 20)
    return _new_id(spec.name)


def _new_id(name: str) -> str:
    return f"{id_stem(name)}-{_letters(os.urandom(10), 10)}"


def signed_submissions(
    pool: str,
    jobs: Sequence[Written],
    key: ClientKey | None = None,
    *,
    caller: str | None = None,
    now: float | None = None,
    numbers: Sequence[int] = (),
) -> list[Submission]:
    """Give each job its id, links and signature. `numbers` are for the jobs with `numericId`, in order."""
    job_set, submitted_at = f"set-{_letters(os.urandom(5), 8)}", stored_moment(now or time.time())
    unused, submitter = map(str, numbers), this_person()
    secret = secret_with_nodes(key.key) if key and key.is_the_pools else None
    ids = [
        (spec.numeric_id and next(unused, None)) or _id_of(pool, spec, key.account if key else None)
        for spec, _ in jobs
    ]
    ids = [each + names.ANY_RUN * spec.is_in_scheduled_set for each, (spec, _) in zip(ids, jobs, strict=True)]

    def fingerprint(spec: JobSpec, follows: object) -> str:
        # A `run` inside a Slurm job does not send these, yet a job on its machine sees them.
        task = [os.environ.get(name) for name in ("SLURM_ARRAY_TASK_ID", "SLURM_PROCID") if caller]
        return fingerprint_of(spec, [follows, _stamp_of_image(spec), task], secret)

    submissions, graph = [], link(jobs)
    resolved = with_ids_of_producers(jobs, ids, fingerprint)
    for position, ((spec, origin), links) in enumerate(zip(resolved, graph, strict=True)):
        if spec.schedule:
            check_zone(spec.schedule, origin)
        own_set = job_sets.name_of(spec, origin) if spec.is_in_scheduled_set else spec.schedule and spec.name
        envelope = Envelope(
            pool=pool,
            spec=_in_set(spec, spec.job_set_id or own_set or job_set, origin),
            submitted_at=None if spec.schedule else submitted_at,
            submitted_by=submitter,
            position=position,
            caller=caller,
            predecessors=tuple(
                linked_id(ids[each] if isinstance(each, int) else each, field)
                for each, field in links.predecessors.items()
            ),
            may_fail=_places_of("afterAny", links),
            must_fail=_places_of("afterFailure", links),
            followers=tuple(
                linked_id(ids[each], graph[each].predecessors[position]) for each in links.followers
            ),
        )
        if secret:
            envelope = envelope.but(
                spec=with_sealed_variables(envelope.spec, secret, os.urandom(NONCE_BYTES))
            )
        if key:
            envelope = envelope.but(
                signature=sign(key.key, ids[position] + (names.ANY_RUN if spec.schedule else ""), envelope)
            )
        if problem := size_problem(envelope):
            raise InputError(origin.explain(problem))
        submissions.append(Submission(ids[position], envelope, links.stage, spec.schedule))
    return job_sets.with_set_runs(jobs, submissions, _new_id)


def _stamp_of_image(spec: JobSpec) -> object:
    """Tell one version of an image's file from another. Among the inputs, its content does that."""
    with suppress(OSError):
        if (spec.image or "").startswith("/"):
            return (found := Path(str(spec.image)).stat()).st_size, found.st_mtime_ns
    return None


def _places_of(field: str, links: GraphEdges) -> tuple[int, ...]:
    return tuple(place for place, each in enumerate(links.predecessors.values()) if each == field)


def _in_set(spec: JobSpec, job_set: str, origin: Origin) -> JobSpec:
    """Put a job in its set, and check its size again, which the set or an added directory may have raised."""
    spec = spec.but(job_set_id=job_set, schedule=None, set_terms=None)
    if json_bytes(spec) > MOST_SPEC_BYTES:
        from_fields(JobSpec, spec.model_dump(mode="json"), origin)
    return spec
