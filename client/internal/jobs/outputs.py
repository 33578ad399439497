"""Reads a job's outputs: into a folder of the user's, or one file at a time."""

import posixpath
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.store.delivery import FetchReport, FolderOrigin, deliver
from mulligan.activities.store.store import Store, file_key
from mulligan.activities.store.transfer import OnProgress, checked_chunks, read_list
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.attempt.file_list import FileEntry
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.words import first_few, printable


async def origin_of(pool: PoolClient, spec: JobSpec, since: float) -> FolderOrigin:
    """Describe the folder that a job's working directory stands for, as it was when the job was submitted."""
    if not spec.inputs_digest:
        return FolderOrigin(since, {})
    store = Store(str(spec.store), pool.client.namespace, pool.name)
    listed = await store.run(partial(read_list, store, spec.inputs_digest))
    start = f"/{spec.working_dir or ''}"
    sent = {posixpath.relpath(f"/{each.path}", start): each for each in listed.entries}
    named = [full_path(Path(each)) for each in spec.inputs]
    return FolderOrigin(since, sent, (*named, *map(Path.resolve, named)))


async def fetch_outputs(
    pool: PoolClient,
    record: JobRecord,
    folder: Path,
    warn: Callable[[str], object],
    origin: FolderOrigin | None = None,
    on_progress: OnProgress | None = None,
) -> FetchReport:
    """Fetch outputs from the job's own `pool`. Without `origin`, no file is removed."""
    assert record.outputs
    store = Store(record.outputs.store, pool.client.namespace, pool.name)
    origin = origin or FolderOrigin(since=record.submitted_at.timestamp())
    try:
        delivery = await deliver(store, record.outputs.digest, full_path(folder), origin, on_progress)
    except OSError as error:
        raise InputError(
            f"cannot write {printable(str(error.filename or folder))}: {error.strerror}."
        ) from None
    for aside in delivery.set_aside:
        warn(f"an output replaced a file that the job had not seen. Yours is now {printable(str(aside))}.")
    if blocked := list(map(str, delivery.blocked)):
        raise InputError(
            f"an output cannot take the place of {first_few(blocked)}, which is of another kind. "
            "Move that, or fetch into another folder."
        )
    return delivery


async def output_files(pool: PoolClient, record: JobRecord) -> list[FileEntry]:
    if not record.outputs:
        return []
    store = Store(record.outputs.store, pool.client.namespace, pool.name)
    return (await store.run(partial(read_list, store, record.outputs.digest))).files


async def read_output(pool: PoolClient, record: JobRecord, path: str) -> AsyncIterator[bytes]:
    """Yield a file in pieces. The last is held back until the whole has matched its digest."""
    entry = next((each for each in await output_files(pool, record) if each.path == path), None)
    if not (entry and entry.digest and record.outputs):
        raise InputError(f"{record.id} has no output named {printable(path)}.")
    store = Store(record.outputs.store, pool.client.namespace, pool.name)
    pieces, held = checked_chunks(store, file_key(entry.digest), entry.digest, entry.size), b""
    while (piece := await store.run(partial(next, pieces, None))) is not None:
        if held:
            yield held
        held = piece
    yield held
