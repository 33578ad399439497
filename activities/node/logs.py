"""Serves a node's logs to other machines: through Temporal, and by copies in the store."""

import asyncio
import time
from functools import partial
from pathlib import Path

from temporalio import activity
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.log_files import read_log, switches_in
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.store import CHUNK_BYTES, Store, attempt_key
from mulligan.activities.threads import DaemonThreads
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LONGEST_WAIT, LogChunk, LogRequest

# Small enough for one payload even if the stream switches at every byte.
LOG_CHUNK_BYTES = 192 << 10
_POLL_INTERVAL = 0.05
_LONGEST_READ = 8.0
_READERS = DaemonThreads(16)
_WHOLE, _SO_FAR, _SWITCHES = "log", "log.so-far", "log.switches"


def _read_now(folder: Path, offset: int) -> LogChunk:
    data, switches = read_log(folder, offset, LOG_CHUNK_BYTES)
    return LogChunk(found=(folder / "log").exists(), data=data, switches=switches)


async def read_chunk(dirs: NodeDirs, request: LogRequest) -> LogChunk:
    """Read part of a log, waiting for data as long as the request allows, unless the attempt has ended."""
    folder, result = dirs.log(request.id), dirs.attempt(request.id).result
    give_up = time.monotonic() + min(request.wait, LONGEST_WAIT)
    while True:
        has_ended = result.exists()
        chunk = await _READERS.call_within(
            _LONGEST_READ, str(folder), partial(_read_now, folder, request.offset)
        )
        if chunk.data or has_ended or time.monotonic() >= give_up:
            return chunk
        await asyncio.sleep(_POLL_INTERVAL)


class LogActivities:
    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup

    @activity.defn(name=names.READ_LOG_ACTIVITY)
    async def read(self, request: LogRequest) -> LogChunk:
        setup = self._setup
        if not setup.trust.lets_read(request.signature, setup.pool, request.id, setup.options()):
            message = f"node {setup.spec.name} shows logs only to holders of its key. Set MULLIGAN_KEY_FILE."
            raise ApplicationError(message, type=names.LOG_REFUSED_ERROR, non_retryable=True)
        return await read_chunk(setup.dirs, request)


def write_log(store: Store, attempt: AttemptId, folder: Path, *, is_whole: bool) -> None:
    for name, key in (("log.switches", _SWITCHES), ("log", _WHOLE if is_whole else _SO_FAR)):
        with (folder / name).open("rb") as stream:
            if (size := (folder / name).stat().st_size) or name == "log":
                chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
                store.write(attempt_key(attempt, key), chunks if size > CHUNK_BYTES else stream.read())


def read_stored_log(
    store: Store, attempt: AttemptId, offset: int, *, only_whole: bool
) -> tuple[bytes, list[int]] | None:
    """Read part of a stored log, as `read_log` does. Return None if the store has none."""
    found = store.find(attempt_key(attempt, _WHOLE))
    if not (found := found or (None if only_whole else store.find(attempt_key(attempt, _SO_FAR)))):
        return None
    data = store.read(found.key, offset, min(found.size, offset + CHUNK_BYTES))
    switches = store.find(attempt_key(attempt, _SWITCHES)) if data else None
    return data, switches_in(b"".join(store.chunks(switches.key)), offset, len(data)) if switches else []
