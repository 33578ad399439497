"""Runs a batch of a pack's indices in turn. Each has its own folder, limit, log and result.

The batch ends early at anything out of the ordinary, and the agent then decides how the pack goes on.
"""

import os
import signal
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from mulligan.activities.node.files.attempt_dir import (
    AttemptDir,
    Batch,
    BatchedIndex,
    Launch,
    PackDir,
    SupervisorResult,
    move_reserve,
    read_json,
    reserve,
    write_json,
)
from mulligan.worker.supervisor.attempt import RESULT_BYTES, run_attempt
from mulligan.worker.supervisor.enclosure import Enclosure, clear_remains
from mulligan.worker.supervisor.launcher import has_children
from mulligan.worker.supervisor.lease import Lease

# No index begins later than this, so that the agent soon sees a pack whose indices are slow.
_LONGEST_BATCH = 5.0
_ENDINGS_OF_THE_INDEX_ALONE = ("exited", "oom", "timeout", "cancelled")
# An outcome is at most this large, with each byte of its result and its error as an escape.
_OUTCOME_BYTES, _ESCAPE_BYTES = 1_000, 6


def supervise_batch(pack: PackDir) -> None:
    batch: Batch | None = read_json(pack.batch)
    # It holds the job's environment, which should not stay on disk.
    pack.batch.unlink(missing_ok=True)
    clear_remains(read_json(pack.cgroup) or {})
    with closing(Enclosure(pack.cgroup)) as enclosure:
        if batch:
            _run_batch(pack, batch, enclosure)


def _run_batch(pack: PackDir, batch: Batch, enclosure: Enclosure) -> None:
    room, give_up = batch["room"], time.monotonic() + _LONGEST_BATCH
    lease = Lease(pack, counts_sleep=batch["launch"].get("lease_counts_sleep", True))
    _note_sigterm_in(pack)
    try:
        reserve(pack.result, RESULT_BYTES)
    except OSError:
        return
    for position, index in enumerate(batch["indices"], batch["position"]):
        folder = AttemptDir(Path(index["folder"]))
        if lease.has_ended() or not _begin(pack, position, folder):
            return
        result = run_attempt(folder, _launch_of(index, batch["launch"]), enclosure)
        _note_sigterm_in(pack)
        if folder.quitting.exists():
            pack.quitting.touch()
        if not _record(pack, folder, result):
            return
        room -= _most_bytes_of_outcome(folder, result)
        is_over = room <= 0 or time.monotonic() >= give_up
        # A process that got away would be charged to the next index.
        has_remains = has_children() or threading.active_count() > 1 + enclosure.threads
        if is_over or has_remains or result["ending"] not in _ENDINGS_OF_THE_INDEX_ALONE:
            return


def _note_sigterm_in(pack: PackDir) -> None:
    def note(*_: object) -> None:
        with suppress(OSError):
            pack.quitting.touch()

    signal.signal(signal.SIGTERM, note)


def _begin(pack: PackDir, position: int, folder: AttemptDir) -> bool:
    """Count an index as begun, unless it is not to begin now.

    The count comes before the look at `closed`, and the agent goes the other way round. So an index that
    the agent does not find counted never begins.
    """
    if any(map(os.path.exists, (pack.stop, pack.quitting, folder.started, folder.result))):
        return False
    with suppress(OSError):
        pack.note_begun(position + 1)
        if not pack.closed.exists():
            folder.join(pack, shares_supervisor=True)
            return True
    with suppress(OSError):
        pack.note_begun(position)
    return False


def _record(pack: PackDir, folder: AttemptDir, result: SupervisorResult) -> bool:
    """Write an index's result. Return False if that took the space which the batch keeps for a full disk."""
    folder.restore()
    with suppress(OSError):
        write_json(folder.result, result)
        return True
    move_reserve(pack.result, folder.result)
    write_json(folder.result, result)
    return False


def _launch_of(index: BatchedIndex, shared: Launch) -> Launch:
    return cast(Launch, {**shared, **index["changes"], "env": shared["env"] | index["variables"]})


def _most_bytes_of_outcome(folder: AttemptDir, result: SupervisorResult) -> int:
    size = len(result["stderr_tail"]) if result["exit_code"] else 0
    with suppress(OSError):
        size += folder.value.lstat().st_size
    return _OUTCOME_BYTES + _ESCAPE_BYTES * (size + len(result["message"] or ""))
