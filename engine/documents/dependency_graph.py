"""Resolves the names in `after` and its kin: to jobs of the same file, or to ids of earlier ones."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from mulligan.engine.errors import InputError
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.job import MOST_PREDECESSORS, JobSpec
from mulligan.engine.spec.source import FieldError, Origin, Problem

MOST_FOLLOWERS = 10_000

Written = tuple[JobSpec, Origin]


# A position among the jobs, or the id of a job that was submitted earlier.
Predecessor = int | str


class GraphEdges(NamedTuple):
    # The job's predecessors, each with the field that names it.
    predecessors: dict[Predecessor, str]
    followers: list[int]
    # Each of the job's predecessors has a lower stage.
    stage: int


def link(jobs: Sequence[Written]) -> list[GraphEdges]:
    """Resolve each job's predecessors and followers. A name that several jobs share stands for them all."""
    named: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (spec, origin) in enumerate(jobs):
        named[origin.file][spec.name].append(position)
    _refuse_twin_schedules(jobs)
    predecessors = [_predecessors(job, named[job[1].file], jobs) for job in jobs]
    graph = {
        position: [each for each in before if isinstance(each, int)]
        for position, before in enumerate(predecessors)
    }
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " after ".join(jobs[position][0].name for position in cycle[:10])
        if len(cycle) > 10:
            path += " ..."
        field = predecessors[cycle[0]][cycle[1]]
        raise _error(jobs[cycle[0]], field, f"these wait in a cycle: {path}. Remove one link.") from None
    links: dict[int, GraphEdges] = {}
    for position in order:
        stage = max((links[each].stage + 1 for each in graph[position]), default=0)
        links[position] = GraphEdges(predecessors[position], [], stage)
        for each in graph[position]:
            links[each].followers.append(position)
            if len(links[each].followers) > MOST_FOLLOWERS:
                message = (
                    f"over {MOST_FOLLOWERS} jobs wait for {jobs[each][0].name!r}. Make an array of them."
                )
                raise _error(jobs[position], predecessors[position][each], message)
    return [links[position] for position in range(len(jobs))]


def earlier_ids(jobs: Sequence[Written]) -> dict[str, tuple[Written, str]]:
    """Map each id of an earlier job to a job that names it, and the field in which it does."""
    return {
        each: (job, field)
        for job, edges in zip(jobs, link(jobs), strict=True)
        for each, field in edges.predecessors.items()
        if isinstance(each, str)
    }


def unknown_predecessor(name: str, job: Written, field: str, jobs: Sequence[Written]) -> InputError:
    beside = [spec.name for spec, origin in jobs if origin.file == job[1].file]
    fix = suggest(name, beside, "Name one that is submitted with it, or give the id of an earlier one.")
    return _error(job, field, f"no job named {name!r} stands beside this one, and none has that id. {fix}")


def _predecessors(
    job: Written, named: dict[str, list[int]], jobs: Sequence[Written]
) -> dict[Predecessor, str]:
    """Find a job's predecessors. Of two fields that name one, the later and stricter counts."""
    found: dict[Predecessor, str] = {}
    for name, field in {name: field for field, names in job[0].awaited.items() for name in names}.items():
        if name in named:
            found |= dict.fromkeys(named[name], field)
        # Every id that Mulligan makes has a dash or is a number. So most mistakes are found without a server.
        elif "-" in name or name[0].isdecimal():
            found[name] = field
        else:
            raise unknown_predecessor(name, job, field, jobs)
        if len(found) > MOST_PREDECESSORS:
            raise _error(job, field, f"that is over {MOST_PREDECESSORS} jobs. Make an array of them.")
        if any(
            _schedule_of(jobs[each][0]) not in (None, _document_of(job[0])) for each in named.get(name, ())
        ):
            raise _error(job, field, f"{name!r} has a schedule, and so never ends. Remove one of the two.")
        if field == "afterEach" and not all(jobs[each][0].array for each in named.get(name, ())):
            raise not_an_array(name, job)
    return found


def _document_of(job: JobSpec) -> str | None:
    return job.set_terms.document if job.set_terms else None


def _schedule_of(job: JobSpec) -> object:
    """Return what the jobs that start with each run of a schedule have in common, or None."""
    return job.schedule or (_document_of(job) if job.is_in_scheduled_set else None)


def not_an_array(name: str, job: Written) -> InputError:
    return _error(job, "afterEach", f"{name!r} is no array. Name it in `after`.")


def _refuse_twin_schedules(jobs: Sequence[Written]) -> None:
    seen: Counter[str] = Counter()
    for job in jobs:
        if job[0].schedule:
            seen[job[0].name] += 1
            if seen[job[0].name] > 1:
                raise _error(job, "name", f"two schedules would be named {job[0].name!r}. Rename one.")


def _error(job: Written, field: str, message: str) -> InputError:
    return FieldError(job[1], Problem((field,), message))
