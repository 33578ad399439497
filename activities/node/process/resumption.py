"""Notes how recent the checkpoint was that an attempt began with. Work up to then was not wasted."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.rights import rights_of
from mulligan.engine.attempt.messages import AttemptId

# An attempt's start waits for the look, which may be at a file server.
_MOST_ENTRIES, _LONGEST_LOOK = 5_000, 0.5


def _entries(root: Path) -> Iterator[os.stat_result]:
    unread, give_up = [str(root)], time.monotonic() + _LONGEST_LOOK
    while unread:
        with suppress(OSError), os.scandir(unread.pop()) as found:
            for each in found:
                yield (status := each.stat(follow_symlinks=False))
                if time.monotonic() >= give_up:
                    return
                if stat.S_ISDIR(status.st_mode):
                    unread.append(each.path)


def last_saved(setup: NodeSetup, attempt: AttemptId) -> float | None:
    """Return when a file of the job's checkpoint was last written, if it has one. This blocks."""
    if attempt.number == 1:
        return None
    with suppress(OSError), rights_of(setup.user.ids if setup.user else None):
        entries = islice(_entries(setup.dirs.checkpoint(attempt)), _MOST_ENTRIES)
        times = [each.st_mtime for each in entries if stat.S_ISREG(each.st_mode) and each.st_size]
        # A job may give a file any time.
        return max((each for each in times if 0 < each <= time.time()), default=None)
    return None


def note_resumption(folder: AttemptDir, saved_at: float | None) -> None:
    with suppress(OSError):
        write_json(_note(folder), saved_at)


def resumed_from(folder: AttemptDir) -> float | None:
    saved_at: float | None = read_json(_note(folder))
    return saved_at


def _note(folder: AttemptDir) -> Path:
    return folder.path / "checkpoint-saved-at.json"
