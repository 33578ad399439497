"""Writes a file so that it appears whole or not at all, and no part of it stays behind."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path

DRAFTS = ".mulligan-*.part"
# A draft that is being written changes more often than this, on any link that the store can be used over.
_ABANDONED_SECONDS = 600.0


def draft_beside(target: Path) -> Path:
    return target.with_name(DRAFTS.replace("*", os.urandom(8).hex()))


def sync_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_with_folders(file: Path) -> None:
    """Make a file outlast a power cut, with the folders that lead to it, which may be new too."""
    sync_to_disk(file)
    for folder in file.parents:
        # Another's folder may be closed to us, and some mounts sync no folders.
        with suppress(OSError):
            sync_to_disk(folder)


class Draft:
    def __init__(self, stream: BufferedWriter, path: Path) -> None:
        self.stream, self._path = stream, path

    def put_at(self, target: Path) -> None:
        """Put the draft in the target's place in one step."""
        self.stream.flush()
        if not self._path.exists():
            # Only with a folder's descriptor does Python ask the kernel to follow the link in /proc.
            os.link(f"/proc/self/fd/{self.stream.fileno()}", self._path, src_dir_fd=self.stream.fileno())
        self._path.replace(target)


@contextmanager
def draft_of(target: Path) -> Iterator[Draft]:
    """Open a draft in the target's folder.

    It has no name until it is whole, so a kill leaves nothing. Network disks and macOS have no such files.
    """
    path = draft_beside(target)
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (OSError, AttributeError):
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield Draft(stream, path)
    finally:
        path.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove the named drafts that killed processes left in a folder."""
    for path in folder.glob(DRAFTS):
        with suppress(OSError):
            if path.lstat().st_ctime < time.time() - _ABANDONED_SECONDS:
                path.unlink()
