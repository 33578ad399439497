"""A job's output patterns: their variables, and whether two jobs would keep the same file."""

import glob
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import combinations, pairwise, starmap

from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.matrix import combination, substituted

_WILDCARD_MARK = re.compile(r"[][*?]")
_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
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


def exact_names(patterns: Iterable[str]) -> list[str]:
    """Return the names that patterns without a wildcard stand for."""
    split = (_TOKEN.findall(_normal(pattern)) for pattern in patterns)
    literal = ([_character_of(token) for token in tokens] for tokens in split)
    return list(dict.fromkeys("".join(each) for each in literal if all(each) and each != ["."]))


def example_name(pattern: str) -> str:
    """Return a name of the pattern's kind, with `x` for each wildcard."""
    return "".join(_character_of(token) or "x" for token in _TOKEN.findall(pattern.replace("**", "*")))


def matches_anything(pattern: str) -> bool:
    return not "".join(map(_character_of, _TOKEN.findall(pattern))).strip("./")


def overlap(one: str, other: str) -> bool:
    """Whether two patterns can keep the same file. A folder that matches stands for all in it."""
    first, second = _steps(one), _steps(other)
    # `**` enters a folder that the other names. Were any name a folder's, `**/a` and `**/b` would overlap.
    ends = [len(each) - ("**" in each or "." in "".join(each[-1:])) for each in (first, second)]

    def moves(i: int, j: int) -> Iterator[tuple[int, int]]:
        if first[i] == "**":
            yield from ((i + 1, j), (i, min(j + 1, ends[1])))
        if second[j] == "**":
            yield from ((i, j + 1), (min(i + 1, ends[0]), j))
        if "**" not in (first[i], second[j]) and _names_overlap(first[i], second[j]):
            yield i + 1, j + 1

    return _reaches(moves, lambda i, j: i == len(first) or j == len(second))


def covers(pattern: str, name: str) -> bool:
    """Whether a pattern matches a name, or a folder that it is in."""
    steps, parts = _steps(pattern), name.split("/")

    def moves(i: int, j: int) -> Iterator[tuple[int, int]]:
        if steps[i] == "**":
            yield from ((i + 1, j), (i, j + 1 if j < len(parts) else j))
        elif j < len(parts) and fnmatchcase(parts[j], steps[i]):
            yield i + 1, j + 1

    return _reaches(moves, lambda i, _: i == len(steps))


def _names_overlap(one: str, other: str) -> bool:
    if one == other:
        return True
    # Most differ in the plain text at their starts or ends, which is quick to see.
    for step in (1, -1):
        shorter, longer = sorted(_WILDCARD_MARK.split(each[::step], 1)[0] for each in (one, other))
        if not longer.startswith(shorter):
            return False
    # The empty token is a name's end.
    first, second = (*_TOKEN.findall(one), ""), (*_TOKEN.findall(other), "")

    def moves(i: int, j: int) -> Iterator[tuple[int, int]]:
        left, right = first[i], second[j]
        if "*" in (left, right):
            yield from ((i + bool(left), j), (i, j + bool(right)))
        elif left and right and _tokens_overlap(left, right):
            yield i + 1, j + 1

    return _reaches(moves, lambda i, j: not (first[i] or second[j]))


def _tokens_overlap(one: str, other: str) -> bool:
    if character := _character_of(one):
        return character == other if len(other) == 1 and other != "?" else fnmatchcase(character, other)
    return fnmatchcase(character, one) if (character := _character_of(other)) else True


def _character_of(token: str) -> str:
    """Return the one character that a token stands for, or nothing if it is a wildcard."""
    if len(token) == 3:
        return token[1]
    return token if len(token) == 1 and token not in "*?" else ""


def _reaches(
    moves: Callable[[int, int], Iterable[tuple[int, int]]], is_goal: Callable[[int, int], bool]
) -> bool:
    """Search the pairs of positions in two patterns, from their starts."""
    seen, unread = {(0, 0)}, [(0, 0)]
    while unread:
        if is_goal(*(pair := unread.pop())):
            return True
        unread += (new := set(moves(*pair)) - seen)
        seen |= new
    return False


@lru_cache(maxsize=1000)
def _normal(pattern: str) -> str:
    return posixpath.normpath(pattern)


def _steps(pattern: str) -> list[str]:
    return [step for step in _normal(pattern).split("/") if step != "."]


def pattern_that_indices_share(spec: JobSpec) -> str | None:
    """Return a pattern by which two jobs of an array would keep the same file, were they in one folder."""
    filled = [patterns_of(spec, f"array.{index}", index) for index in _sample_indices(spec)]
    for written, patterns in zip(spec.outputs, zip(*filled, strict=True), strict=True):
        if len(set(map(_normal, patterns))) < len(patterns):
            return written
        # Sorted, a name stands beside those that it begins.
        first = sorted(patterns[:_FIRST_COMPARED])
        if any(starmap(overlap, combinations(first, 2) if glob.has_magic(written) else pairwise(first))):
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
