"""Gives the sets that have `maxFailures` or a schedule the workflow that sees to it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import PurePath

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from mulligan.client.internal.submit.submission import Submission
from mulligan.engine import names
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.errors import InputError
from mulligan.engine.job.dependencies import whole_predecessors
from mulligan.engine.job.payloads import MOST_ENVELOPE_BYTES
from mulligan.engine.job.set_run import ScheduledJob, SetRun
from mulligan.engine.model import json_bytes
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.job import JobSpec, SetTerms
from mulligan.engine.spec.source import Origin, Problem

_MOST_JOBS, _MOST_SCHEDULED_JOBS = 10_000, 1_000


def name_of(spec: JobSpec, origin: Origin) -> str:
    """Name a scheduled set, and so its schedule."""
    if not (spec.job_set_id or "." in PurePath(origin.file).name):
        raise InputError(_explain(origin, "schedule", "a scheduled set needs a name. Give it a `jobSetId`."))
    return spec.job_set_id or as_name(PurePath(origin.file).stem)


def with_set_runs(
    jobs: Sequence[Written], submissions: Sequence[Submission], new_id: Callable[[str], str]
) -> list[Submission]:
    """Tie each such set's jobs to its run. Those of a scheduled one become a single submission."""
    sets: dict[SetTerms, list[int]] = defaultdict(list)
    for position, (spec, _) in enumerate(jobs):
        if spec.set_terms:
            sets[spec.set_terms].append(position)
    found, scheduled = dict(enumerate(submissions)), set[str]()
    for terms, positions in sets.items():
        members, origin = [submissions[each] for each in positions], jobs[positions[0]][1]
        if len(members) > (most := _MOST_SCHEDULED_JOBS if terms.schedule else _MOST_JOBS):
            field = "schedule" if terms.schedule else "maxFailures"
            raise InputError(
                _explain(origin, field, f"it holds for up to {most:,} jobs. Make arrays of them.")
            )
        run = SetRun(
            pool=members[0].envelope.pool,
            jobs=tuple(each.id for each in members),
            max_failures=terms.max_failures,
            spared=tuple(at for at, each in enumerate(members) if each.envelope.optional_predecessors),
            arrays=tuple(at for at, each in enumerate(members) if each.envelope.is_array),
        )
        if not terms.schedule:
            run_id = names.set_run_id(run.pool, new_id("run"))
            for position, each in zip(positions, members, strict=True):
                found[position] = each._replace(envelope=each.envelope.but(set_run=run_id), set_run=run)
            continue
        for position in positions:
            _require_self_contained(jobs[position], found.pop(position), run)
        found[positions[0]] = whole = _as_schedule(run, members, terms.schedule, new_id, origin)
        if (name := whole.envelope.spec.name) in scheduled:
            message = f"two schedules would be named {name!r}. Give each set its own `jobSetId`."
            raise InputError(_explain(origin, "schedule", message))
        scheduled.add(name)
    return [found[position] for position in sorted(found)]


def _require_self_contained(job: Written, submission: Submission, run: SetRun) -> None:
    spec, origin = job
    own = {"schedule": spec.schedule, "clientId": spec.client_id, "numericId": spec.numeric_id}
    for field in filter(own.get, own):
        raise InputError(origin.explain(Problem((field,), "its set has a schedule. Remove one of the two.")))
    for other in sorted({*whole_predecessors(submission.envelope)} - {*run.jobs}):
        message = f"each run of a schedule stands alone, and cannot wait for {other}."
        raise InputError(origin.explain(Problem((), message)))


def _as_schedule(
    run: SetRun, members: Sequence[Submission], schedule: str, new_id: Callable[[str], str], origin: Origin
) -> Submission:
    first = members[0].envelope
    name = str(first.spec.job_set_id)
    jobs = (ScheduledJob(stage=each.stage, envelope=each.envelope.as_input()) for each in members)
    run = run.but(stem=new_id(name), scheduled=tuple(jobs))
    if (size := json_bytes(run)) > MOST_ENVELOPE_BYTES:
        message = f"the set takes {size // 1024} KiB, over the limit of 1 MiB. Move data to files."
        raise InputError(_explain(origin, "schedule", message))
    envelope = first.but(spec=first.spec.but(name=name, retry_policy=None))
    return Submission(str(run.stem), envelope, schedule=schedule, set_run=run)


def _explain(origin: Origin, field: str, message: str) -> str:
    return (origin.document or origin).explain(Problem((field,), message))


async def start_runs(client: Client, submissions: Sequence[Submission]) -> None:
    runs = {each.envelope.set_run: each.set_run for each in submissions}
    for run_id, run in runs.items():
        if run_id and run:
            # A call that timed out may have been repeated.
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    names.JOB_SET_WORKFLOW, run, id=run_id, task_queue=names.job_task_queue(run.pool)
                )
