"""Finds the files that a job's outputs would replace. It may add to them, so it needs even those ignored."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from wcmatch import glob

from mulligan.activities.store.ignore_rules import would_be_ignored
from mulligan.engine.attempt.file_list import MOST_FILES

_WILDCARDS = re.compile(r"[*?]+|\[.+?\]")


def matches(root: Path, pattern: str) -> Iterator[Path]:
    """Yield what a pattern keeps. Hidden files are often secrets: no wildcard or folder stands for one."""
    literal_backslashes = pattern.replace("\\", "\\\\")
    patterns = [literal_backslashes, f"{literal_backslashes}/**"]
    return map(Path, glob.iglob(patterns, root_dir=root, flags=glob.GLOBSTAR | glob.FORCEUNIX))


def earlier_outputs(root: Path, patterns: Collection[str], named: set[Path]) -> set[Path]:
    """Return what matches within the `named` inputs, with its folders and what its links lead to."""
    found, real_root = set[Path](), root.resolve()
    for pattern in filter(lambda each: _names_products(real_root, each), patterns):
        within = (each for each in matches(root, pattern) if not named.isdisjoint(each.parents))
        for name in islice(within, MOST_FILES + 1):
            if (real := Path(os.path.realpath(root / name))).exists():
                found.add(name)
                if real.is_relative_to(real_root):
                    found.add(real.relative_to(real_root))
    return found.union(*(each.parents for each in found))


def _names_products(root: Path, pattern: str) -> bool:
    """Whether a pattern is safe to override ignore rules by: `*.json` does not ask for `secrets.json`."""
    if not _WILDCARDS.sub("", pattern).strip("./"):
        return False
    return not _WILDCARDS.match(pattern) or would_be_ignored(root, _WILDCARDS.sub("x", pattern))
