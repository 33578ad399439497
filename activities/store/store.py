"""One pool's part of a store. Every call blocks, and may hang, so async code makes it through `run`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.folder_names import attempt_folder, job_folder, safe_name
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.spec.files import S3

FILES, LISTS, JOBS = "files", "lists", "jobs"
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


if TYPE_CHECKING:
    from obstore.store import LocalStore, S3Store

# The least that S3 takes for a part. With the threads, it bounds what a process holds in memory.
CHUNK_BYTES = 5 << 20
_PARTS_AT_ONCE = 2
_TRIAL_SECONDS = 15.0
_THREADS = DaemonThreads(6)

T = TypeVar("T")


class StoreAwayError(UnavailableError):
    """The store did not answer, or refused us. That may pass."""


class StoredFileError(MulliganError):
    """An object is missing or damaged. Only sending it again mends that."""


class StoredObject(NamedTuple):
    key: str
    size: int
    written_at: float


def make_store(location: str | None) -> None:
    """Make a store's folder when it is first named. Later, a missing folder means a missing mount."""
    if location and not location.startswith(S3):
        try:
            Path(location).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"store: cannot make the folder {location}: {error.strerror}.") from None


class Store:
    def __init__(self, location: str, namespace: str, pool: str) -> None:
        self.location = location
        self._prefix = f"{safe_name(namespace)}/{pool}/"

    async def run(self, work: Callable[[], T]) -> T:
        return await _THREADS.call(work)

    def check(self) -> None:
        self.find("check")

    def find(self, key: str) -> StoredObject | None:
        with self._calling() as backend, suppress(FileNotFoundError):
            found = backend.head(self._prefix + key)
            return StoredObject(key, found["size"], found["last_modified"].timestamp())
        return None

    def listing(self, folder: str) -> Iterator[StoredObject]:
        with self._calling() as backend:
            for page in backend.list(self._prefix + folder, chunk_size=1000):
                for each in page:
                    yield StoredObject(
                        each["path"].removeprefix(self._prefix),
                        each["size"],
                        each["last_modified"].timestamp(),
                    )

    def write(self, key: str, content: bytes | Iterator[bytes]) -> None:
        """Write an object, whole or not at all. An error of the iterator is raised as it is."""
        raised: list[Exception] = []

        def chunks(source: Iterable[bytes]) -> Iterator[bytes]:
            try:
                yield from source
            except Exception as error:
                raised.append(error)
                raise

        try:
            with self._calling() as backend:
                body = content if isinstance(content, bytes) else chunks(content)
                backend.put(self._prefix + key, body, chunk_size=CHUNK_BYTES, max_concurrency=_PARTS_AT_ONCE)
        except StoreAwayError:
            if raised:
                raise raised[0] from None
            raise

    def chunks(self, key: str) -> Iterator[bytes]:
        with self._calling() as backend:
            try:
                yield from map(bytes, backend.get(self._prefix + key).stream(min_chunk_size=CHUNK_BYTES))
            except FileNotFoundError:
                raise StoredFileError(f"the store {self.location} no longer has {key}") from None

    def read_small(self, key: str) -> bytes:
        return next(self.chunks(key), b"")

    def read(self, key: str, start: int, end: int) -> bytes:
        with self._calling() as backend:
            return bytes(backend.get_range(self._prefix + key, start=start, end=end)) if start < end else b""

    def remove(self, keys: Iterable[str]) -> None:
        with self._calling() as backend:
            for key in keys:
                with suppress(FileNotFoundError):
                    backend.delete(self._prefix + key)

    @contextmanager
    def _calling(self) -> Iterator["LocalStore | S3Store"]:
        from obstore.exceptions import BaseError

        try:
            # With its mount missing, all objects would look deleted, and writes would go to another disk.
            if not self.location.startswith(S3) and not Path(self.location).is_dir():
                raise NotADirectoryError("there is no such folder on this machine")
            yield self._backend
        except (BaseError, OSError) as error:
            cause = str(error).strip().partition("\n")[0][:500].rstrip(".")
            raise StoreAwayError(f"cannot use the store {self.location}: {cause}.") from None

    @cached_property
    def _backend(self) -> "LocalStore | S3Store":
        """The obstore client, which is imported here since most commands use no store."""
        from obstore.store import LocalStore, S3Store

        if not self.location.startswith(S3):
            return LocalStore(self.location, automatic_cleanup=False)
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
        return S3Store.from_url(
            self.location,
            # `timeout` covers a whole download, however large.
            client_options={
                "allow_http": endpoint.startswith("http://"),
                "timeout": "24h",
                "read_timeout": "30s",
            },
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        )


async def store_error(store: Store) -> str | None:
    """Try to write, read and remove an object in the store. Return the reason if that fails."""
    key = f"check/{os.urandom(8).hex()}"

    def try_out() -> None:
        store.write(key, b"check")
        store.read_small(key)
        store.remove([key])

    try:
        await _THREADS.call_within(_TRIAL_SECONDS, f"the store {store.location}", try_out)
    except (MulliganError, TimeoutError) as error:
        return str(error)
    return None
