"""Serves a node's logs to readers on other machines."""

import asyncio
import time
from functools import partial
from pathlib import Path

from temporalio import activity
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.log_files import read_log
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.threads import DaemonThreads
from mulligan.engine import names
from mulligan.engine.attempt.node_queries import LONGEST_WAIT, LogChunk, LogRequest

# Small enough for one payload even if the stream switches at every byte.
LOG_CHUNK_BYTES = 192 << 10
_POLL_INTERVAL = 0.05
_LONGEST_READ = 8.0
_READERS = DaemonThreads(16)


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
