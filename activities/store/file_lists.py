"""Makes the list of some files on disk, with their digests."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path

from mulligan.activities.store.rights import UserIds, rights_of
from mulligan.engine.attempt.file_list import (
    LIMITS,
    MOST_BYTES,
    MOST_FILES,
    MOST_LIST_BYTES,
    FileEntry,
    FileList,
)
from mulligan.engine.errors import InputError
from mulligan.engine.words import printable

_NOT_HASHED = "0" * 64


def can_be_listed(status: os.stat_result) -> bool:
    """Whether it is a file, a folder or a link, and not a socket, pipe or device."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def open_file(path: Path, user: UserIds | None = None) -> BufferedReader:
    """Open a plain file with the user's rights.

    Links are resolved here and not by the kernel, since those in /proc would lead into this process.
    """
    with rights_of(user):
        if (real := Path(os.path.realpath(path))).is_relative_to("/proc") or not stat.S_ISREG(
            real.lstat().st_mode
        ):
            raise OSError(errno.EINVAL, "It is not a plain file", str(path))
        return os.fdopen(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def digest_and_size(path: Path, user: UserIds | None = None) -> tuple[str, int]:
    with open_file(path, user) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest(), stream.tell()


class ListBuilder:
    """Gathers a list, and refuses one that is past the limits before any file is read."""

    def __init__(self, root: Path, user: UserIds | None = None) -> None:
        self._root, self._user, self._size = root, user, 0
        self._entries: dict[str, FileEntry] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(
        self, name: str, status: os.stat_result, target: str | None = None, *, replaces_link: bool = False
    ) -> None:
        """Add a file, a folder, or a link with its target. A name keeps what was first added for it."""
        if name in self._entries:
            return
        is_file = stat.S_ISREG(status.st_mode)
        self._entries[name] = entry = FileEntry(
            path=name,
            mode=0 if target else status.st_mode & 0o777,
            size=status.st_size if is_file else 0,
            digest=_NOT_HASHED if is_file else None,
            target=target,
            modified_ns=status.st_mtime_ns,
            replaces_link=replaces_link,
        )
        self._size += entry.size
        if len(self._entries) > MOST_FILES or self._size > MOST_BYTES:
            raise InputError(f"with {printable(name)} they pass the limit of {LIMITS}.")

    def add_parents(self, name: str) -> None:
        for parent in Path(name).parents[:-1]:
            if str(parent) not in self._entries:
                with rights_of(self._user):
                    status = (self._root / parent).stat()
                self.add(str(parent), status)

    def with_digests(self, removed: Iterable[str] = ()) -> FileList:
        entries = tuple(self._entries[name] for name in sorted(self._entries))
        listed = FileList(entries=entries, removed=tuple(sorted(removed)))
        if len(listed.as_bytes()) > MOST_LIST_BYTES:
            raise InputError(f"their names take over {MOST_LIST_BYTES >> 20} MiB.")
        return listed.but(entries=tuple(self._with_digest(each) if each.digest else each for each in entries))

    def _with_digest(self, entry: FileEntry) -> FileEntry:
        digest, size = digest_and_size(self._root / entry.path, self._user)
        return entry.but(digest=digest, size=size)
