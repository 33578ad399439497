"""Finds the files that a job's outputs would replace. It may add to them, so it needs even those ignored.

A file counts if it is named, or is of a kind that is ignored: `*.json` does not ask for `secrets.json`.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path

from wcmatch import glob

from mulligan.activities.store.ignore_rules import ignores_new_file
from mulligan.engine.attempt.file_list import MOST_FILES
from mulligan.engine.spec.output_patterns import exact_names, example_name, matches_anything

_EXTENSION = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,11}$|$")


def matches(root: Path, pattern: str) -> Iterator[Path]:
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return map(Path, glob.iglob(pattern.replace("\\", "\\\\"), root_dir=root, flags=flags))


def earlier_outputs(root: Path, patterns: Collection[str], named: set[Path]) -> set[Path]:
    """Return the names that count within the `named` inputs, with their folders. `root` is free of links."""
    found, is_ignored = set[Path](), ignores_new_file(root)
    for pattern in patterns:
        if not matches_anything(pattern):
            found.update(islice(_counted(root, pattern, named, is_ignored), MOST_FILES + 1))
    return found.union(*(each.parents for each in found))


def _counted(
    root: Path, pattern: str, named: set[Path], is_ignored: Callable[[Path], bool]
) -> Iterator[Path]:
    any_match, is_exact = Path(example_name(pattern)), bool(exact_names([pattern]))
    for match in matches(root, pattern):
        if named.isdisjoint((match, *match.parents)) or not (real := _real(root / match)).exists():
            continue
        # A link's target is needed too.
        places = [match, real.relative_to(root)] if real.is_relative_to(root) else [match]
        if is_exact or is_ignored(any_match):
            yield from places
        for name in matches(real, "**") if real.is_dir() else ():
            # A link that leads elsewhere may stand for a whole disk.
            is_near = not (real / name).is_symlink() or _real(real / name).is_relative_to(root)
            if is_near and is_ignored(any_match / f"x{_EXTENSION.findall(name.name)[0]}"):
                yield from (place / name for place in places)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
