"""Makes the list of some files on disk, with their digests."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader
from pathlib import Path

from pathspec import GitIgnoreSpec

from mulligan.activities.current_folder import current_folder
from mulligan.engine.attempt.file_list import (
    LIMITS,
    MOST_BYTES,
    MOST_FILES,
    MOST_LIST_BYTES,
    FileEntry,
    FileList,
    stays_inside,
)
from mulligan.engine.errors import InputError, is_text

# The patterns of each `.gitignore` that applies, outermost first, with its folder.
Ignores = list[tuple[Path, GitIgnoreSpec]]


def list_inputs(root: Path, named: Sequence[str]) -> FileList:
    """List a job's inputs. What is named is sent even if git ignores it, and is followed if it is a link."""
    found = _Found(root)
    for name in named:
        if not (path := root / name).is_relative_to(root):
            raise InputError(f"{name} is outside {root}. Submit from a folder that holds it.")
        if not path.exists():
            raise InputError(f"there is no {name} in {root}.")
        found.add_with_parents(path, path.stat())
    for path in filter(Path.is_dir, (root / name for name in named)):
        for inner in _walk(path, _ignores_above(path)):
            if not found.add(inner, inner.lstat()):
                raise InputError(
                    f"{inner.relative_to(root)} is a link to outside what is sent. "
                    "Name it as an input of its own, or list it in .gitignore."
                )
    return found.with_digests()


def list_outputs(root: Path, patterns: Iterable[str], owner: int | None) -> tuple[FileList, list[str]]:
    """List outputs, and the patterns that match nothing. Follow no link: the job may have fewer rights."""
    found, unmatched, real_root = _Found(root, owner), [], root.resolve()
    for pattern in patterns:
        matches = root.glob(pattern) if Path(pattern).parts else [root]
        direct = [
            path
            for path in matches
            if path == root or path.parent.resolve() == real_root / path.parent.relative_to(root)
        ]
        unmatched += [] if direct else [pattern]
        for path in direct:
            status = path.stat() if path == root else path.lstat()
            found.add_with_parents(path, status)
            if stat.S_ISDIR(status.st_mode):
                for inner in _walk(path, None):
                    found.add(inner, inner.lstat())
    return found.with_digests(), unmatched


def open_listed(root: Path, entry: FileEntry, owner: int | None) -> BufferedReader:
    """Open a listed file if it is still the owner's, whose other jobs could have swapped in a link."""
    stream = os.fdopen(os.open(root / entry.path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    status = os.fstat(stream.fileno())
    if not stat.S_ISREG(status.st_mode) or owner not in (None, status.st_uid):
        stream.close()
        raise PermissionError(errno.EACCES, "It is not a plain file of the job's user", entry.path)
    return stream


class _Found:
    def __init__(self, root: Path, owner: int | None = None) -> None:
        self._root, self._owner, self._size = root, owner, 0
        self._entries: dict[str, FileEntry] = {}

    def add_with_parents(self, path: Path, status: os.stat_result) -> None:
        for parent in reversed(path.relative_to(self._root).parents[:-1]):
            self.add(self._root / parent, (self._root / parent).stat())
        if path != self._root:
            self.add(path, status)

    def add(self, path: Path, status: os.stat_result) -> bool:
        """Add a path, unless it is a socket or device. Return False for a link that leads outside."""
        name, mode = path.relative_to(self._root).as_posix(), status.st_mode & 0o777
        if not is_text(name):
            raise InputError(f"the name {name!r} is not UTF-8. Rename it.")
        if name in self._entries and not self._entries[name].target:
            return True
        if stat.S_ISLNK(status.st_mode):
            if not (is_text(target := str(path.readlink())) and stays_inside(name, target)):
                return False
            self._entries[name] = FileEntry(path=name, target=target)
        elif stat.S_ISDIR(status.st_mode):
            self._entries[name] = FileEntry(path=name, mode=mode)
        elif stat.S_ISREG(status.st_mode):
            self._entries[name] = FileEntry(path=name, mode=mode, size=status.st_size, digest="0" * 64)
            self._size += status.st_size
        if len(self._entries) > MOST_FILES or self._size > MOST_BYTES:
            raise InputError(f"with {name} they pass the limit of {LIMITS}.")
        return True

    def with_digests(self) -> FileList:
        entries = [self._entries[name] for name in sorted(self._entries)]
        if len(FileList(entries=tuple(entries)).as_bytes()) > MOST_LIST_BYTES:
            raise InputError(f"their names take over {MOST_LIST_BYTES >> 20} MiB.")
        return FileList(entries=tuple(self._with_digest(each) if each.digest else each for each in entries))

    def _with_digest(self, entry: FileEntry) -> FileEntry:
        with open_listed(self._root, entry, self._owner) as stream:
            return entry.but(digest=hashlib.file_digest(stream, "sha256").hexdigest(), size=stream.tell())


def _walk(folder: Path, ignores: Ignores | None) -> Iterator[Path]:
    """Yield all that is beneath a folder and is not ignored. If `ignores` is None, nothing is."""
    ignores = None if ignores is None else ignores + _ignores_in(folder)
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if ignores is None or not (path.name == ".git" or _is_ignored(path, ignores, is_folder=is_folder)):
            yield path
            if is_folder:
                yield from _walk(path, ignores)


def _ignores_in(folder: Path) -> Ignores:
    if not (file := folder / ".gitignore").is_file():
        return []
    return [(folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "surrogateescape").splitlines()))]


def _ignores_above(folder: Path) -> Ignores:
    """Read ignore rules up to the repository's top, or the current folder. Empty if they ignore `folder`."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), current_folder())
    ignores = [
        each for above in reversed(folder.parents) if above.is_relative_to(top) for each in _ignores_in(above)
    ]
    return [] if _is_ignored(folder, ignores, is_folder=True) else ignores


def _is_ignored(path: Path, ignores: Ignores, *, is_folder: bool) -> bool:
    verdicts = (
        patterns.check_file(path.relative_to(folder).as_posix() + ("/" if is_folder else "")).include
        for folder, patterns in reversed(ignores)
    )
    return next((each for each in verdicts if each is not None), False)
