"""One pool's part of a store. Every call blocks, and may hang, so async code makes it through `run`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from mulligan.activities.store.backend import CHUNK_BYTES as CHUNK_BYTES
from mulligan.activities.store.backend import Backend, NoSuchObjectError
from mulligan.activities.store.backend import StoredObject as StoredObject
from mulligan.activities.store.folder import Folder, FolderOwner, make_folder, open_to_people
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.folder_names import attempt_folder, job_folder, safe_name
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.spec.files import S3

FILES, LISTS, JOBS, OUTPUTS, CACHE = "files", "lists", "jobs", "outputs", "cache"
LAST_EXPIRY = "expired"
KEPT = "kept.json"


# What is stored depends on these keys.
def file_key(digest: str) -> str:
    return f"{FILES}/{digest[:2]}/{digest}"


def list_key(digest: str) -> str:
    return f"{LISTS}/{digest}"


def job_key(attempt: AttemptId) -> str:
    return f"{JOBS}/{job_folder(attempt)}"


def attempt_key(attempt: AttemptId, name: str) -> str:
    return f"{job_key(attempt)}/{attempt_folder(attempt)}/{name}"


_TRIAL_SECONDS = 20.0
_THREADS = DaemonThreads(6)

T = TypeVar("T")


class StoreAwayError(UnavailableError):
    """The store did not answer, or refused us. That may pass."""


class StoredFileError(MulliganError):
    """An object is missing or damaged. Only sending it again mends that."""


def make_store(location: str | None, *, for_people: bool = False) -> None:
    """Make a store's folder when it is first named. Later, a missing folder means a missing mount."""
    if location and not location.startswith(S3):
        try:
            make_folder(Path(location))
        except OSError as error:
            raise InputError(f"store: cannot make the folder {location}: {error.strerror}.") from None
        if for_people:
            # A person who cannot make their folder is told so then.
            with suppress(OSError):
                open_to_people(Path(location))


class Store:
    def __init__(self, location: str, namespace: str, pool: str, owner: FolderOwner | None = None) -> None:
        self.location, self._owner = location, owner
        self._prefix = f"{safe_name(namespace)}/{pool}/"

    async def run(self, work: Callable[[], T]) -> T:
        return await _THREADS.call(work)

    def check(self) -> None:
        self.find("check")

    def find(self, key: str) -> StoredObject | None:
        with self._calling() as backend:
            return backend.find(key)

    def listing(self, folder: str) -> Iterator[StoredObject]:
        with self._calling() as backend:
            yield from backend.listing(folder)

    def write(self, key: str, content: bytes | Iterator[bytes]) -> None:
        """Write an object, whole or not at all. An error of the iterator is raised as it is."""
        raised: list[Exception] = []

        def chunks() -> Iterator[bytes]:
            try:
                yield from [content] if isinstance(content, bytes) else content
            except Exception as error:
                raised.append(error)
                raise

        try:
            with self._calling() as backend:
                backend.write(key, chunks())
        except StoreAwayError:
            if raised:
                raise raised[0] from None
            raise

    def sync(self, keys: Sequence[str]) -> None:
        """Return once these objects would outlast a power cut."""
        with self._calling() as backend:
            backend.sync(keys)

    def chunks(self, key: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        with self._calling() as backend:
            try:
                yield from backend.chunks(key, start, end)
            except NoSuchObjectError:
                raise StoredFileError(f"the store {self.location} no longer has {key}") from None

    def read_small(self, key: str) -> bytes:
        return next(self.chunks(key), b"")

    def read(self, key: str, start: int, end: int) -> bytes:
        return b"".join(self.chunks(key, start, end)) if start < end else b""

    def remove(self, keys: Iterable[str]) -> None:
        with self._calling() as backend:
            backend.remove(keys)

    def remove_unfinished(self) -> None:
        """Remove what killed senders left."""
        with self._calling() as backend:
            backend.remove_unfinished("")

    def try_out(self, *, as_node: bool) -> None:
        """Make each kind of call that a submitter makes, or a node, where real files go."""
        name = os.urandom(32).hex()
        with self._calling() as backend:
            backend.find(key := file_key(name))
            backend.write_as_large(key, b"check")
            backend.remove([key])
            if as_node:
                for folder in (FILES, LISTS, JOBS):
                    list(backend.listing(f"{folder}/{name}"))
                backend.remove_unfinished(f"{FILES}/{name}")
        for key in [list_key(name), f"{JOBS}/{name}"] if as_node else [list_key(name)]:
            self.write(key, b"check")
            try:
                self.sync([key])
                self.read_small(key)
            finally:
                self.remove([key])

    @contextmanager
    def _calling(self) -> Iterator[Backend]:
        try:
            yield self._backend
        except OSError as error:
            cause = str(error).strip().partition("\n")[0][:500].rstrip(".")
            raise StoreAwayError(f"cannot use the store {self.location}: {cause}.") from None

    @cached_property
    def _backend(self) -> Backend:
        if not self.location.startswith(S3):
            return Folder(self.location, self._prefix, self._owner)
        # Imported here, since botocore is slow to load and most commands use no bucket.
        from mulligan.activities.store.bucket import Bucket

        return Bucket(self.location, self._prefix)


async def store_error(store: Store, *, as_node: bool = False) -> str | None:
    """Try the store out. Return the reason if that fails."""
    try_out = partial(store.try_out, as_node=as_node)
    try:
        await _THREADS.call_within(_TRIAL_SECONDS, f"the store {store.location}", try_out)
    except (MulliganError, TimeoutError) as error:
        return str(error)
    return None
