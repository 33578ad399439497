"""Refuses outputs by which one job of a submission would get another's file."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mulligan.engine.documents.dependency_graph import GraphEdges, Written, link
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.output_patterns import (
    pattern_that_indices_share,
    pattern_that_leads_outside,
    patterns_of,
    shared_folder_of,
)
from mulligan.engine.spec.source import Origin, Problem

_OWN_FOLDERS = "or give `inputs` (--input), so that each job has a folder of its own."


def output_problems(jobs: Sequence[Written]) -> Iterator[tuple[Origin, Problem]]:
    """Check jobs that have their working directories. Only a pod is sure to have a folder of its own."""
    keepers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, (spec, origin) in enumerate(jobs):
        if not spec.outputs:
            continue
        folder = None if spec.needs_runtime is Runtime.POD else shared_folder_of(spec)
        if message := _array_problem(spec, shares_folder=bool(folder)):
            yield origin, Problem(("outputs",), message)
        if folder and not spec.schedule:
            first_index = spec.index_ranges[0] if spec.array else None
            for pattern in set(map(posixpath.normpath, patterns_of(spec, f"{position}", first_index))):
                keepers[folder, pattern].append(position)
    if contested := {key: positions for key, positions in keepers.items() if len(positions) > 1}:
        edges = link(jobs)
        for (_, pattern), positions in contested.items():
            for earlier, later in pairwise(sorted(positions, key=lambda each: edges[each].stage)):
                if not _follows(later, earlier, edges):
                    message = (
                        f"{jobs[earlier][0].name} runs in the same folder and keeps {pattern} too, so each "
                        f"could get the other's. Use other names, order them with `after`, {_OWN_FOLDERS}"
                    )
                    yield jobs[later][1], Problem(("outputs",), message)
                    break


def needs_folders_apart(spec: JobSpec) -> bool:
    """Whether an array feeds another job with files that its own jobs could not tell apart in one folder."""
    return bool(spec.feeds and spec.array and pattern_that_indices_share(spec))


def _array_problem(spec: JobSpec, *, shares_folder: bool) -> str | None:
    if not spec.array:
        return None
    if (filled := pattern_that_leads_outside(spec)) is not None:
        return f"one job's pattern would be {filled!r}, which is outside its folder."
    if shares_folder and spec.max_parallel != 1 and (pattern := pattern_that_indices_share(spec)):
        swept = [name for name, values in spec.matrix.items() if len(values) > 1] or ["MULLIGAN_INDEX"]
        example = "-".join(("out", *(f"${{{name}}}" for name in swept)))
        return (
            f"the array's jobs run in one folder, so with {pattern} each could get another's file. "
            f"Have each write and keep a name or a folder of its own, as in '{example}.txt' or "
            f"'{example}/', {_OWN_FOLDERS}"
        )
    return None


def _follows(later: int, earlier: int, edges: Sequence[GraphEdges]) -> bool:
    seen, unread = {later}, [later]
    while unread and earlier not in seen:
        new = {each for each in edges[unread.pop()].predecessors if isinstance(each, int)} - seen
        seen |= new
        unread += new
    return earlier in seen
