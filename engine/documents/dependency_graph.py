"""Resolves the names in `after` among the jobs of one file."""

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


class GraphEdges(NamedTuple):
    """By position among the jobs."""

    predecessors: tuple[int, ...]
    followers: list[int]
    # Each of its predecessors has a lower one.
    stage: int


def link(jobs: Sequence[Written]) -> list[GraphEdges]:
    """A name that several jobs share stands for all of them."""
    named: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (spec, origin) in enumerate(jobs):
        named[origin.file][spec.name].append(position)
    _refuse_twin_schedules(jobs)
    graph = {position: _predecessors(job, named[job[1].file], jobs) for position, job in enumerate(jobs)}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " after ".join(jobs[position][0].name for position in cycle[:10]) + " ..." * (len(cycle) > 10)
        raise _error(jobs[cycle[0]], "after", f"these wait in a cycle: {path}. Remove one link.") from None
    links: dict[int, GraphEdges] = {}
    for position in order:
        before = graph[position]
        links[position] = GraphEdges(before, [], max((links[each].stage + 1 for each in before), default=0))
        for each in before:
            links[each].followers.append(position)
            if len(links[each].followers) > MOST_FOLLOWERS:
                message = (
                    f"over {MOST_FOLLOWERS} jobs wait for {jobs[each][0].name!r}. Make an array of them."
                )
                raise _error(jobs[position], "after", message)
    return [links[position] for position in range(len(jobs))]


def _predecessors(job: Written, named: dict[str, list[int]], jobs: Sequence[Written]) -> tuple[int, ...]:
    found: list[int] = []
    for name in dict.fromkeys(job[0].after):
        if name not in named:
            fix = suggest(name, named, "Name one that is submitted with it.")
            raise _error(job, "after", f"no job named {name!r} stands beside this one. {fix}")
        found += named[name]
        if len(found) > MOST_PREDECESSORS:
            raise _error(job, "after", f"that is over {MOST_PREDECESSORS} jobs. Make an array of them.")
        if any(jobs[each][0].schedule for each in named[name]):
            raise _error(job, "after", f"{name!r} has a schedule, and so never ends. Remove one of the two.")
    return tuple(found)


def _refuse_twin_schedules(jobs: Sequence[Written]) -> None:
    seen: Counter[str] = Counter()
    for job in jobs:
        if job[0].schedule:
            seen[job[0].name] += 1
            if seen[job[0].name] > 1:
                raise _error(job, "name", f"two schedules would be named {job[0].name!r}. Rename one.")


def _error(job: Written, field: str, message: str) -> InputError:
    return FieldError(job[1], Problem((field,), message))
