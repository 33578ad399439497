"""Reads the jobs of one document."""

from typing import Any

from mulligan.engine.documents import armada
from mulligan.engine.documents.checker import SET_FIELDS, Checker
from mulligan.engine.documents.field_edits import Remarks
from mulligan.engine.documents.pod_spec import has_manifest_shape, manifest_problem
from mulligan.engine.documents.pool_defaults import as_stated
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.job import JobSpec, SetTerms
from mulligan.engine.spec.source import Origin, Problem, Table, copy_of

SET_TERMS = ("schedule", "maxFailures")
# A gang's job, its origin, and the size that it gives the gang.
_GangMember = tuple[JobSpec, Origin, object]


def read_job_set(tree: Table, origin: Origin, checker: Checker) -> list[tuple[JobSpec, Origin]]:
    shared = {key: tree[key] for key in SET_FIELDS if key in tree}
    jobs, gangs = [], dict[str, list[_GangMember]]()
    for position, fields in enumerate(_listed_jobs(tree, origin, checker)):
        place = origin.inside(fields, "jobs", position)
        job, gang = _read_job(fields, shared, place, checker)
        if job and armada.GANG_ID in gang:
            gangs.setdefault(str(gang[armada.GANG_ID]), []).append((job, place, gang.get(armada.GANG_SIZE)))
        elif job:
            jobs.append((job, place))
    # Placeholders may differ where the jobs as written do not.
    are_comparable = not checker.errors
    for name, members in gangs.items():
        if origin.file not in checker.partly_read_files:
            _check_gang(name, members, checker, are_comparable=are_comparable)
        first, place, _ = members[0]
        if job := checker.validate(JobSpec, as_stated(first) | {"replicas": len(members)}, place):
            jobs.append((job, place))
    written = {key: tree[key] for key in SET_TERMS if key in tree}
    if (terms := checker.validate(SetTerms, written, origin)) in (None, SetTerms()):
        return jobs
    terms = terms and terms.but(document=f"{origin.place()}#{id(tree)}")
    return [(job.but(set_terms=terms), place) for job, place in jobs]


def _listed_jobs(tree: Table, origin: Origin, checker: Checker) -> list[object]:
    rest, remarks, known = dict(tree), Remarks(), (*SET_FIELDS, *SET_TERMS, "jobs")
    if "jobs" in tree:
        armada.rewrite_job_set(rest, remarks)
    for key in rest:
        if key not in known:
            fix = suggest(key, known, "Add a kind, or list jobs under `jobs:`.")
            remarks.refuse((key,), f"unknown field {key!r}. {fix}")
    checker.heed(origin, remarks)
    if isinstance(listed := tree.get("jobs"), list):
        return listed
    if "jobs" in tree or not remarks.errors:
        checker.errors.add(
            origin, Problem(("jobs",), "a job set needs a list of jobs. Start each with `- name:`.")
        )
    checker.give_up(origin)
    return []


def _read_job(
    fields: object, shared: dict[str, Any], origin: Origin, checker: Checker
) -> tuple[JobSpec | None, dict[str, Any]]:
    if not isinstance(fields, dict):
        checker.errors.add(
            origin, Problem((), "a job is a mapping, such as {name: train, command: ./train}.")
        )
        return None, {}
    if has_manifest_shape(fields):
        checker.errors.add(origin, manifest_problem(fields))
        return None, {}
    # Rewriting takes fields away, and an error in one of those needs the lines as they were.
    as_written, remarks = origin.inside(copy_of(fields)), Remarks()
    for key in SET_FIELDS:
        if key in shared and armada.has_pod(fields):
            armada.drop_set_field(fields, key, remarks)
        elif key in fields:
            remarks.refuse((key,), "it belongs to the job set. Move it up, beside `jobs:`.")
            del fields[key]
    gang = armada.rewrite_job(fields, remarks)
    checker.heed(as_written, remarks)
    return checker.validate(JobSpec, fields | shared, origin), gang


def _check_gang(name: str, members: list[_GangMember], checker: Checker, *, are_comparable: bool) -> None:
    """Check that a gang's jobs can be one job with replicas. Armada lists each member as a job."""
    first = members[0][0]
    for job, origin, size in members:
        if size != str(len(members)):
            message = f"gang {name!r} has {len(members)} jobs here. Set {armada.GANG_SIZE} to that."
            checker.errors.add(origin, Problem((), message))
        elif are_comparable and job.but(name=first.name, client_id=first.client_id) != first:
            message = f"the jobs of gang {name!r} differ. Make them alike, and branch on MULLIGAN_RANK."
            checker.errors.add(origin, Problem((), message))
