"""Decides whether the inputs that a job removed may be removed from the user's folder too."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from mulligan.activities.store.file_lists import digest_and_size
from mulligan.activities.store.input_files import CACHES
from mulligan.activities.store.output_files import FoundOutputs
from mulligan.engine.attempt.file_list import FileEntry, FileList
from mulligan.engine.words import first_few


def with_safe_removals(found: FoundOutputs, inputs: FileList, top: Path, working_dir: Path) -> FoundOutputs:
    """Drop the removals if the job wrote files that are not kept: those may hold what it moved or packed.

    `top` is the job's own folder, which began with the inputs.
    """
    # What an output takes the place of goes in any case.
    replaced = found.listed.replaced
    if not (others := sorted({*found.listed.removed}.difference(replaced))):
        return found
    kept = {os.path.realpath(working_dir / each.path) for each in found.listed.files}
    sent = {each.path: each for each in inputs.files}
    unkept = [
        name
        for name in _files_with_data(top)
        if os.path.realpath(top / name) not in kept and not _is_as_sent(top / name, sent.get(name))
    ]
    if not unkept:
        return found
    note = (
        f"The removal of {first_few(others)} is not kept, "
        f"since the job also wrote what is no output: {first_few(sorted(unkept))}."
    )
    return FoundOutputs(found.listed.but(removed=replaced), [*found.notes, note])


def _is_as_sent(path: Path, sent: FileEntry | None) -> bool:
    """A file that was moved here brings its own time, so an equal one proves nothing."""
    if not sent or sent.modified_ns != path.stat().st_mtime_ns:
        return False
    return sent.digest == digest_and_size(path)[0]


def _files_with_data(top: Path) -> Iterator[str]:
    unread = [top]
    while unread:
        for path in unread.pop().iterdir():
            status, name = path.lstat(), str(path.relative_to(top))
            if stat.S_ISDIR(status.st_mode) and path.name not in CACHES:
                unread.append(path)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                yield name
