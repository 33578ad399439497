"""What a store needs of the place that holds its objects: a folder, or a bucket."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

# The least that S3 takes for a part. With the threads, it bounds what a process holds in memory.
CHUNK_BYTES = 5 << 20


class NoSuchObjectError(Exception):
    pass


class StoredObject(NamedTuple):
    key: str
    size: int
    written_at: float


class Backend(Protocol):
    """Each call raises `OSError` if the place does not answer, or refuses."""

    def find(self, key: str) -> StoredObject | None: ...

    def listing(self, folder: str) -> Iterator[StoredObject]: ...

    def write(self, key: str, chunks: Iterator[bytes]) -> None:
        """Write an object, whole or not at all. Each chunk but the last has `CHUNK_BYTES` or more."""

    def sync(self, keys: Sequence[str]) -> None:
        """Return once these objects would outlast a power cut."""

    def chunks(self, key: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Read an object, or a range of it. Raise `NoSuchObjectError` if there is none."""

    def remove(self, keys: Iterable[str]) -> None: ...

    def remove_unfinished(self, folder: str) -> None:
        """Remove what killed senders left."""

    def write_as_large(self, key: str, content: bytes) -> None:
        """Write a small object with the calls that a large one takes."""
