"""Reads what a node has kept of its attempts' use. Every call blocks."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.use_files import curve_file
from mulligan.engine.attempt.kept_use import CurrentUses, KeptUse
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LogChunk

# Several times the largest curve.
_MOST_BYTES = 128 << 10


def read_kept_use(folder: Path) -> KeptUse | None:
    with suppress(OSError, ValidationError), curve_file(folder).open("rb") as file:
        return KeptUse.model_validate_json(file.read(_MOST_BYTES)).as_read_at(time.time())
    return None


def _use_of(dirs: NodeDirs, attempt: AttemptId) -> KeptUse | None:
    return read_kept_use(dirs.attempt(attempt).path) or read_kept_use(dirs.log(attempt))


def use_chunk(dirs: NodeDirs, attempt: AttemptId) -> LogChunk:
    if kept := _use_of(dirs, attempt):
        return LogChunk(found=True, data=kept.model_dump_json().encode(), switches=[])
    return LogChunk(found=(dirs.log(attempt) / "log").exists(), data=b"", switches=[])


def current_uses(
    dirs: NodeDirs, attempts: Iterable[AttemptId], may_see: Callable[[AttemptId], bool]
) -> LogChunk:
    uses = [
        kept.current(each.rank) if (kept := _use_of(dirs, each)) and may_see(each) else None
        for each in attempts
    ]
    return LogChunk(found=any(uses), data=CurrentUses(uses=uses).model_dump_json().encode(), switches=[])
