"""Serves a node's logs and curves of use to other machines: through Temporal, and by copies in the store."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from temporalio import activity
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.log_files import read_log, switches_in
from mulligan.activities.node.files.stream_files import STREAM, sealed_size, stdout_ahead
from mulligan.activities.node.files.use_files import curve_file
from mulligan.activities.node.guard import account_noted_in, check_person
from mulligan.activities.node.kept_use import current_uses, use_chunk
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.store import CHUNK_BYTES, Store, attempt_key
from mulligan.activities.threads import DaemonThreads
from mulligan.engine import names
from mulligan.engine.attempt.keys import Person
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LONGEST_WAIT, LogChunk, LogRequest
from mulligan.engine.attempt.sealing import NONCE_BYTES, sealed_chunk
from mulligan.engine.attempt.signature import secret_of_asker

# Small enough for one payload even if the stream switches at every byte.
LOG_CHUNK_BYTES = 192 << 10
_POLL_INTERVAL = 0.05
_LONGEST_READ = 8.0
_READERS = DaemonThreads(16)
_WHOLE, _SO_FAR, _SWITCHES = "log", "log.so-far", "log.switches"
_WHOLE_USE, _USE_SO_FAR = "use.json", "use.so-far.json"


def _skipped(request: LogRequest, raw_switches: bytes, size: int) -> int:
    ahead = stdout_ahead(raw_switches, request.offset, size) if request.skips_stdout else 0
    if request.last_bytes is not None:
        ahead = size - request.last_bytes - request.offset
    return ahead if ahead >= LOG_CHUNK_BYTES else 0


def _read_now(folder: Path, request: LogRequest) -> LogChunk:
    # The seal is read first and the switches last, the reverse of how they are written.
    sealed = sealed_size(folder) if request.of_stream else None
    if request.skips_stdout or request.last_bytes is not None:
        with suppress(FileNotFoundError):
            size = (folder / "log").stat().st_size
            if skipped := _skipped(request, (folder / "log.switches").read_bytes(), size):
                return LogChunk(found=True, data=b"", switches=[], skipped=skipped, sealed_size=sealed)
    data, switches = read_log(folder, request.offset, LOG_CHUNK_BYTES)
    return LogChunk(found=(folder / "log").exists(), data=data, switches=switches, sealed_size=sealed)


async def has_large_stream(dirs: NodeDirs, attempt: AttemptId) -> bool:
    folder = dirs.log(attempt) / STREAM
    with suppress(OSError):
        size = await _READERS.call_within(_LONGEST_READ, str(folder), partial(sealed_size, folder))
        return (size or 0) > CHUNK_BYTES
    return False


async def discard_stream(dirs: NodeDirs, attempt: AttemptId) -> None:
    folder = dirs.log(attempt) / STREAM
    await _READERS.call_within(_LONGEST_READ, str(folder), partial(shutil.rmtree, folder, ignore_errors=True))


async def read_chunk(dirs: NodeDirs, request: LogRequest) -> LogChunk:
    """Read part of a log, waiting for data as long as the request allows, unless the attempt has ended."""
    if request.uses_of:
        return await _read_uses(dirs, request, lambda _: True)
    if request.of_use:
        read = partial(use_chunk, dirs, request.id)
        return await _READERS.call_within(_LONGEST_READ, str(dirs.log(request.id)), read)
    folder = dirs.log(request.id) / (STREAM if request.of_stream else "")
    result = dirs.attempt(request.id).result
    give_up = time.monotonic() + min(request.wait, LONGEST_WAIT)
    while True:
        has_ended = result.exists()
        chunk = await _READERS.call_within(_LONGEST_READ, str(folder), partial(_read_now, folder, request))
        if chunk.data or chunk.skipped or has_ended or time.monotonic() >= give_up:
            return chunk
        await asyncio.sleep(_POLL_INTERVAL)


async def _read_uses(dirs: NodeDirs, request: LogRequest, may_see: Callable[[AttemptId], bool]) -> LogChunk:
    read = partial(current_uses, dirs, request.uses_of, may_see)
    return await _READERS.call_within(_LONGEST_READ, str(dirs.root), read)


class LogActivities:
    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup

    @activity.defn(name=names.READ_LOG_ACTIVITY)
    async def read(self, request: LogRequest) -> LogChunk:
        setup, key = self._setup, self._setup.trust.key
        secret, person = key and secret_of_asker(request, key), Person.parse(request.asker)
        if key and not (secret or setup.options().allow_unsigned):
            self._refuse("shows logs only to holders of its key. Set MULLIGAN_KEY_FILE")
        if secret and person:
            try:
                await check_person(setup, person, _LONGEST_READ)
            except RefusalError as refusal:
                self._refuse(str(refusal))
        sees_all = not key or bool(secret and not person)

        def may_see(attempt: AttemptId) -> bool:
            account = person.account if person and secret else None
            return sees_all or account_noted_in(setup.dirs.log(attempt).parent) == account

        chunk = LogChunk(found=False, data=b"", switches=[])
        if request.uses_of:
            chunk = await _read_uses(setup.dirs, request, may_see)
        elif not request.discards_stream:
            chunk = await read_chunk(setup.dirs, request)
        # This comes after the reading, during which the attempt may have begun.
        if not sees_all and (
            request.discards_stream or (not request.uses_of and (chunk.found or chunk.data))
        ):
            folder = setup.dirs.log(request.id).parent
            if not await _READERS.call_within(_LONGEST_READ, str(folder), partial(may_see, request.id)):
                self._refuse(f"shows the log of {request.id.job} only to whoever sent it, and to operators")
        if request.discards_stream:
            await discard_stream(setup.dirs, request.id)
        return sealed_chunk(chunk, secret, os.urandom(NONCE_BYTES)) if secret else chunk

    def _refuse(self, why: str) -> NoReturn:
        message = f"node {self._setup.spec.name} {why}."
        raise ApplicationError(message, type=names.LOG_REFUSED_ERROR, non_retryable=True)


def write_log(store: Store, attempt: AttemptId, folder: Path, *, is_whole: bool) -> None:
    _write_files(store, folder, attempt_key(attempt, ""), _WHOLE if is_whole else _SO_FAR)


def write_curve(store: Store, attempt: AttemptId, folder: Path, *, is_whole: bool) -> None:
    """Copy an attempt's curve to the store, if it has one. Do so before its log, which says it is whole."""
    with suppress(FileNotFoundError):
        content = curve_file(folder).read_bytes()
        store.write(attempt_key(attempt, _WHOLE_USE if is_whole else _USE_SO_FAR), content)


def write_stream(store: Store, attempt: AttemptId, log_folder: Path) -> None:
    """Copy an attempt's stream to the store, if it is whole. Being there then stands for its seal."""
    folder = log_folder / STREAM
    if (size := sealed_size(folder)) is not None and size == (folder / "log").stat().st_size:
        _write_files(store, folder, _stream_prefix(attempt), _WHOLE)


def discard_stored_stream(store: Store, attempt: AttemptId) -> None:
    store.remove(_stream_prefix(attempt) + name for name in (_WHOLE, _SWITCHES))


def _stream_prefix(attempt: AttemptId) -> str:
    return attempt_key(attempt, f"{STREAM}/")


def _write_files(store: Store, folder: Path, prefix: str, log_key: str) -> None:
    for name, key in (("log.switches", _SWITCHES), ("log", log_key)):
        with (folder / name).open("rb") as stream:
            if (size := (folder / name).stat().st_size) or name == "log":
                chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
                store.write(prefix + key, chunks if size > CHUNK_BYTES else stream.read())


def _read_stored_curve(store: Store, attempt: AttemptId, *, only_whole: bool) -> LogChunk | None:
    found = store.find(attempt_key(attempt, _WHOLE_USE))
    has_ended = found or store.find(attempt_key(attempt, _WHOLE))
    if has_ended or not only_whole:
        found = found or store.find(attempt_key(attempt, _USE_SO_FAR))
    if not (found or has_ended):
        return None
    return LogChunk(found=True, data=store.read_small(found.key) if found else b"", switches=[])


def read_stored_log(store: Store, request: LogRequest, *, only_whole: bool) -> LogChunk | None:
    """Read part of a stored log or stream, as a node would. Return None if the store has none."""
    if request.of_use:
        return _read_stored_curve(store, request.id, only_whole=only_whole)
    prefix = _stream_prefix(request.id) if request.of_stream else attempt_key(request.id, "")
    found = store.find(prefix + _WHOLE)
    if not (found := found or (None if only_whole else store.find(prefix + _SO_FAR))):
        return None
    offset, size = request.offset, found.size if request.of_stream else None
    switches = store.find(prefix + _SWITCHES) if offset < found.size else None
    raw = b"".join(store.chunks(switches.key)) if switches else b""
    if skipped := _skipped(request, raw, found.size):
        return LogChunk(found=True, data=b"", switches=[], skipped=skipped, sealed_size=size)
    data = store.read(found.key, offset, min(found.size, offset + CHUNK_BYTES))
    return LogChunk(found=True, data=data, switches=switches_in(raw, offset, len(data)), sealed_size=size)
