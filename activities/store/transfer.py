"""Sends listed files to the store, and brings them back. Every byte is checked against its digest."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from mulligan.activities.store.drafts import draft_of
from mulligan.activities.store.file_lists import open_file
from mulligan.activities.store.rights import UserIds
from mulligan.activities.store.store import CHUNK_BYTES, Store, StoredFileError, file_key, list_key
from mulligan.activities.tasks import for_each
from mulligan.engine.attempt.file_list import MOST_LIST_BYTES, FileEntry, FileList, digest_of
from mulligan.engine.errors import InputError
from mulligan.engine.spec.files import Outputs
from mulligan.engine.words import printable

# A list that is used again is written again once it is this old, so that its age is that of its last use.
_REFRESH_SECONDS = 3600.0
FILES_AT_ONCE = 4

# Given the bytes done, and all that there are to do. It is called from any thread.
OnProgress = Callable[[int, int], object]


class TransferProgress:
    """A count of a transfer's bytes, which also stops its threads once it has been given up."""

    def __init__(self, total: int, on_progress: OnProgress | None = None) -> None:
        self._total, self._on_progress, self._done, self._is_over = total, on_progress, 0, False

    def add(self, size: int) -> None:
        if self._is_over:
            raise InterruptedError("the transfer was given up")
        self._done += size
        if self._on_progress:
            self._on_progress(self._done, self._total)

    @contextmanager
    def lasting(self) -> Iterator["TransferProgress"]:
        try:
            yield self
        finally:
            self._is_over = True


async def send(
    store: Store,
    root: Path,
    listed: FileList,
    *,
    user: UserIds | None = None,
    on_progress: OnProgress | None = None,
) -> str:
    """Send files, and return their list's digest. The list goes first: while young, it guards its files."""
    digest = digest_of(content := listed.as_bytes())
    await store.run(partial(_put_list, store, digest, content))
    files = list({each.digest: each for each in listed.files}.values())
    missing = await _missing_among(store, files)
    with TransferProgress(sum(each.size for each in missing), on_progress).lasting() as progress:
        await for_each(
            missing,
            lambda each: store.run(partial(_upload, store, root, each, user, progress)),
            FILES_AT_ONCE,
        )
    # Also those that were there: their sender may not have come this far.
    await store.run(partial(store.sync, [list_key(digest), *(file_key(str(each.digest)) for each in files)]))
    return digest


async def send_list(store: Store, listed: FileList) -> str:
    digest = digest_of(content := listed.as_bytes())
    await store.run(partial(_put_list, store, digest, content))
    await store.run(partial(store.sync, [list_key(digest)]))
    return digest


async def renew(store: Store, digest: str) -> None:
    """Count a list as used now. Raise `StoredFileError` unless the store has all its files."""
    chunks = partial(checked_chunks, store, list_key(digest), digest, MOST_LIST_BYTES)
    content = await store.run(lambda: b"".join(chunks()))
    await store.run(partial(_put_list, store, digest, content))
    for entry in await _missing_among(store, parse_list(content, digest).files):
        raise StoredFileError(f"the store {store.location} no longer has {printable(entry.path)}")


def _put_list(store: Store, digest: str, content: bytes) -> None:
    found = store.find(list_key(digest))
    if not found or found.size != len(content) or found.written_at < time.time() - _REFRESH_SECONDS:
        store.write(list_key(digest), content)


async def _missing_among(store: Store, files: list[FileEntry]) -> list[FileEntry]:
    def is_missing(entry: FileEntry) -> bool:
        stored = store.find(file_key(str(entry.digest)))
        return not stored or stored.size != entry.size

    are_missing = await for_each(files, lambda each: store.run(partial(is_missing, each)), FILES_AT_ONCE)
    return [each for each, is_absent in zip(files, are_missing, strict=True) if is_absent]


async def send_outputs(
    store: Store, root: Path, listed: FileList, user: UserIds | None = None
) -> Outputs | None:
    if not (listed.entries or listed.removed):
        return None
    digest = await send(store, root, listed, user=user)
    return Outputs(store=store.location, digest=digest, files=len(listed.files), bytes=listed.size)


def _upload(
    store: Store, root: Path, entry: FileEntry, user: UserIds | None, progress: TransferProgress
) -> None:
    def chunks() -> Iterator[bytes]:
        hashed = hashlib.sha256()
        with open_file(root / entry.path, user) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                hashed.update(chunk)
                progress.add(len(chunk))
                yield chunk
        if hashed.hexdigest() != entry.digest:
            raise InputError(f"{printable(entry.path)} changed while it was being sent.")

    store.write(file_key(str(entry.digest)), chunks() if entry.size > CHUNK_BYTES else b"".join(chunks()))


def read_list(store: Store, digest: str) -> FileList:
    return parse_list(b"".join(checked_chunks(store, list_key(digest), digest, MOST_LIST_BYTES)), digest)


def parse_list(content: bytes, digest: str) -> FileList:
    try:
        return FileList.model_validate_json(content)
    except ValidationError as error:
        raise StoredFileError(f"the list {digest} is not valid: {error.errors()[0]['msg']}") from None


def read_into(stream: BinaryIO, store: Store, entry: FileEntry, progress: TransferProgress) -> None:
    digest = str(entry.digest)
    for chunk in checked_chunks(store, file_key(digest), digest, entry.size):
        stream.write(chunk)
        progress.add(len(chunk))
    stream.flush()


def download(store: Store, entry: FileEntry, target: Path, progress: TransferProgress) -> None:
    """Download a file, so that the target appears whole or not at all."""
    with draft_of(target) as draft:
        read_into(draft.stream, store, entry, progress)
        draft.put_at(target)


def set_time(path: Path | int, entry: FileEntry) -> None:
    """Give a path or an open file its listed time. `make` and indexes compare these."""
    if entry.modified_ns is not None:
        os.utime(path, ns=(time.time_ns(), entry.modified_ns), follow_symlinks=not entry.target)


def checked_chunks(store: Store, key: str, digest: str, most: int) -> Iterator[bytes]:
    """Yield an object's chunks and check its digest. Remove it if damaged, or nobody would resend it."""
    hashed, size = hashlib.sha256(), 0
    for chunk in store.chunks(key):
        hashed.update(chunk)
        if (size := size + len(chunk)) > most:
            break
        yield chunk
    if hashed.hexdigest() != digest:
        store.remove([key])
        raise StoredFileError(f"{key} in the store {store.location} does not match its digest")


async def unpack(listed: FileList, folder: Path, place: Callable[[FileEntry, Path], Awaitable[None]]) -> None:
    """Create the listed entries, each file by `place`. What is in the way is replaced, never followed."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in listed.folders:
        if (path := folder / entry.path).is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
        path.chmod(entry.mode | 0o700)

    async def place_file(entry: FileEntry) -> None:
        await place(entry, folder / entry.path)
        (folder / entry.path).chmod(entry.mode)
        set_time(folder / entry.path, entry)

    await for_each(listed.files, place_file, FILES_AT_ONCE)
    for entry in listed.links:
        (folder / entry.path).unlink(missing_ok=True)
        (folder / entry.path).symlink_to(str(entry.target))
        set_time(folder / entry.path, entry)
    for entry in reversed(listed.folders):
        (folder / entry.path).chmod(entry.mode)
        set_time(folder / entry.path, entry)


async def receive(store: Store, digest: str, folder: Path) -> FileList:
    """Fetch a list's files into a folder of Mulligan's own. For a user's folder, see `delivery.py`."""
    await receive_listed(store, listed := await store.run(partial(read_list, store, digest)), folder)
    return listed


async def receive_listed(store: Store, listed: FileList, folder: Path) -> None:
    with TransferProgress(listed.size).lasting() as progress:
        await unpack(
            listed, folder, lambda entry, path: store.run(partial(download, store, entry, path, progress))
        )
