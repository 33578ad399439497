"""Guesses the rules of Snakemake's benchmark files from their paths, which a Snakefile lays out freely."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from statistics import fmean

_NOISE = re.compile(
    r"(^|[_-])(bench(marks?|marking)?|bmk)(?=$|[_-])|^(logs?|results|tsv|txt|csv|jsonl)$", re.I
)
_WORD_BREAK = re.compile(r"[_-]")
_NUMBER = re.compile(r"\d+")


def guess_templates(peaks: Mapping[PurePath, int], folder: str) -> dict[PurePath, str]:
    """Name each file's rule, given its path in the folder and its peak, which is positive."""
    parts = {path: _parts(path) for path in peaks}
    samples = _numbered(
        {word for each in parts.values() for part in each for word in _WORD_BREAK.split(part)}
    )
    layouts: dict[tuple[int, int], dict[PurePath, list[str]]] = defaultdict(dict)
    for path, each in parts.items():
        names = list(filter(None, (_without(samples, part) for part in each)))
        layouts[len(path.parts), len(names)][path] = names or [folder]
    templates: dict[PurePath, str] = {}
    for layout in layouts.values():
        sizes = [math.log(peaks[path]) for path in layout]
        templates.update(zip(layout, _rules(list(layout.values()), sizes), strict=True))
    return templates


def _parts(path: PurePath) -> list[str]:
    """Split a path at slashes and dots, without the words that any rule's path may have."""
    parts = (_NOISE.sub("", part).strip("_-") for name in path.parts for part in name.split("."))
    return list(filter(None, parts))


def _numbered(words: set[str]) -> set[str]:
    """Return the words that differ from another only in numbers: SRR1 beside SRR2, but not a lone bowtie2."""
    forms = Counter(_NUMBER.sub("0", word) for word in words)
    return {word for word in words if word.isdecimal() or forms[_NUMBER.sub("0", word)] > 1}


def _without(samples: set[str], part: str) -> str:
    words = _WORD_BREAK.split(part)
    return part if samples.isdisjoint(words) else "_".join(word for word in words if word not in samples)


def _rules(names: list[list[str]], sizes: list[float]) -> Sequence[str]:
    """Choose the place in one layout that names the rule.

    Paths cannot tell `align/liver` from `liver/align`, but a rule's peaks are more alike than a sample's.
    """
    places: list[Sequence[str]] = list(zip(*names, strict=True))
    ends = (
        [re.sub(r"[_-][^_-]*$", "", name) for name in places[-1]],
        [re.sub(r"^[^_-]*[_-]", "", name) for name in places[-1]],
    )
    for choices in (places, ends):
        if shared := [choice for choice in choices if len(set(choice)) < len(choice)]:
            return min(shared, key=lambda choice: _spread(choice, sizes))
    return [".".join(each) for each in names]


def _spread(names: Sequence[str], sizes: list[float]) -> float:
    """Return the pooled variance of the sizes that share a name."""
    groups: dict[str, list[float]] = defaultdict(list)
    for name, size in zip(names, sizes, strict=True):
        groups[name].append(size)
    means = {name: fmean(group) for name, group in groups.items()}
    squares = sum((size - means[name]) ** 2 for name, size in zip(names, sizes, strict=True))
    return squares / (len(sizes) - len(groups))
