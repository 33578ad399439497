"""A job's output patterns: their variables, and whether two jobs would keep the same file."""

import glob
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.matrix import combination, substituted

_WILDCARD = re.compile(r"\*\*/|\*")
# Comparing all pairs of a large array would take too long. These are enough to have 1 beside 10 and 100.
_FIRST_COMPARED = 110


def patterns_of(spec: JobSpec, job_id: str, index: int | None) -> tuple[str, ...]:
    """Return one job's patterns, with its variables filled in. A value stands for itself alone."""
    values = {"MULLIGAN_JOB_ID": job_id}
    if index is not None:
        values |= {"MULLIGAN_INDEX": str(index), **combination(spec.matrix, index)}
    literals = {name: glob.escape(value) for name, value in values.items()}
    return tuple(substituted(pattern, literals) for pattern in spec.outputs)


def leads_outside(pattern: str) -> bool:
    return not pattern or pattern.startswith("/") or ".." in pattern.split("/")


def shared_folder_of(spec: JobSpec) -> str | None:
    """Return the folder in which a job runs as a process, unless each attempt has one of its own."""
    folder = posixpath.join(spec.caller_dir or "", spec.working_dir or "")
    return posixpath.normpath(folder) if folder.startswith("/") else None


def overlap(one: str, other: str) -> bool:
    """Whether two patterns are alike, or one keeps the shortest name that the other matches."""
    return _normal(one) == _normal(other) or _keeps(one, other) or _keeps(other, one)


@lru_cache(maxsize=1000)
def _normal(pattern: str) -> str:
    return posixpath.normpath(pattern)


@lru_cache(maxsize=1000)
def _shortest_name(pattern: str) -> list[str]:
    return _WILDCARD.sub("", _normal(pattern)).split("/")


def _keeps(pattern: str, other: str) -> bool:
    name, steps = _shortest_name(other), _normal(pattern).split("/")
    if "**" in steps:
        return fnmatchcase("/".join(name), "/".join(steps).replace("**/", "*"))
    return steps == ["."] or (len(steps) <= len(name) and all(map(fnmatchcase, name, steps)))


def pattern_that_indices_share(spec: JobSpec) -> str | None:
    """Return a pattern by which two jobs of an array would keep the same file, were they in one folder."""
    filled = [patterns_of(spec, f"array.{index}", index) for index in _sample_indices(spec)]
    for written, patterns in zip(spec.outputs, zip(*filled, strict=True), strict=True):
        if len(set(map(_normal, patterns))) < len(patterns):
            return written
        first = patterns[:_FIRST_COMPARED]
        if any(_keeps(one, other) for one in first for other in first if one != other):
            return written
    return None


def pattern_that_leads_outside(spec: JobSpec) -> str | None:
    """Return a pattern as some value of a sweep fills it in, if it then leaves the job's folder."""
    filled = (each for index in _sample_indices(spec) for each in patterns_of(spec, "job", index))
    return next(filter(leads_outside, filled), None)


def _sample_indices(spec: JobSpec) -> list[int]:
    """Choose an array's first indices, and for a sweep one more for each value of each variable."""

    def one_for_each_value() -> Iterator[int]:
        step = 1
        for axis in reversed(spec.matrix.values()):
            yield from range(0, step * len(axis), step)
            step *= len(axis)

    first = (spec.index_ranges[position] for position in range(min(spec.array or 0, _FIRST_COMPARED)))
    return list(dict.fromkeys((*first, *one_for_each_value())))
