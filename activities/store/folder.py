"""A store in a folder. What goes in is open to the folder's owner and group at most, whatever the umask."""

import ctypes
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.store.backend import CHUNK_BYTES, NoSuchObjectError, StoredObject
from mulligan.activities.store.drafts import draft_beside, draft_of, sync_to_disk
from mulligan.activities.store.rights import UserIds, rights_of
from mulligan.engine.spec.files import PEOPLE_FOLDER

# No key looks like this. Up to 0.5.0, a draft's name was its key and `#1`.
_DRAFT = re.compile(r"\.mulligan-.*\.part|.*#\d+")
_ABANDONED_SECONDS = 86400.0
# Past this many files, it is quicker to sync their whole file system.
_MOST_SYNCED_SINGLY = 100
_FOLDER_BITS, _FILE_BITS = 0o2770, 0o660


class FolderOwner(NamedTuple):
    """The person whose part of a store a folder is."""

    uid: int
    gid: int
    # The rights with which root uses the folder, since the person may have put links into it.
    rights: UserIds | None = None


def open_to_people(store: Path) -> None:
    """Let each person make a folder of their own in a store, which no other can remove or replace."""
    with suppress(FileExistsError):
        (store / PEOPLE_FOLDER).mkdir()
        (store / PEOPLE_FOLDER).chmod(0o1777)
        if not os.geteuid():
            store.chmod(store.stat().st_mode | stat.S_IXGRP | stat.S_IXOTH)


def make_folder(folder: Path) -> None:
    """Make a store's folder if there is none: for the group if its parent is a team's, and else private."""
    if folder.is_dir():
        return
    parent = folder.parent.stat()
    is_teams = parent.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
    folder.mkdir(0o700, exist_ok=True)
    if is_teams:
        _share(folder, parent, _FOLDER_BITS)
    sync_to_disk(folder.parent)


def _share(path: Path | int, like: os.stat_result, bits: int) -> None:
    """Give a path or an open file a folder's group and permissions, as far as `bits` go.

    Root also gives it the folder's owner, who could not read it otherwise.
    """
    mode = like.st_mode | stat.S_IRWXU
    # Some mounts have one owner and mode for all their files, and refuse a change.
    with suppress(OSError):
        os.chown(path, -1 if os.geteuid() else like.st_uid, like.st_gid)
    if os.stat(path).st_gid != like.st_gid:  # noqa: PTH116
        # Another group gets what the folder gives to all.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):
        os.chmod(path, mode & bits)  # noqa: PTH101


def _sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, location: str, prefix: str, owner: FolderOwner | None = None) -> None:
        self._root, self._top = Path(location), Path(location, prefix)
        self._owner, self._rights = owner, owner and owner.rights

    def find(self, key: str) -> StoredObject | None:
        self._check_owner()
        try:
            with rights_of(self._rights):
                found = (self._top / key).stat()
        except FileNotFoundError:
            self._root_status()
            return None
        return StoredObject(key, found.st_size, found.st_mtime)

    def listing(self, folder: str) -> Iterator[StoredObject]:
        for parent, _, files in self._walk(self._top / folder):
            for name in files:
                key = Path(parent, name).relative_to(self._top).as_posix()
                if not _DRAFT.fullmatch(name) and (found := self.find(key)):
                    yield found

    def write(self, key: str, chunks: Iterator[bytes]) -> None:
        root, target = self._root_status(), self._top / key
        with rights_of(self._rights), ExitStack() as until_written:
            self._make_parents(target, root, until_written)
            if (top := self._top.stat()).st_mode & stat.S_IRWXO:
                # This closes what earlier releases stored, too.
                _share(self._top, root, top.st_mode & _FOLDER_BITS)
            draft = until_written.enter_context(draft_of(target))
            draft.stream.writelines(chunks)
            _share(draft.stream.fileno(), root, _FILE_BITS)
            draft.put_at(target)

    def sync(self, keys: Sequence[str]) -> None:
        with rights_of(self._rights):
            if len(keys) > _MOST_SYNCED_SINGLY and sys.platform == "linux":
                _sync_file_system(self._top)
                return
            files = [self._top / key for key in keys]
            folders = {each for file in files for each in file.parents if each.is_relative_to(self._root)}
            for path in (*files, *folders):
                sync_to_disk(path)

    def chunks(self, key: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        self._check_owner()
        try:
            with rights_of(self._rights):
                stream = (self._top / key).open("rb")
        except FileNotFoundError:
            self._root_status()
            raise NoSuchObjectError from None
        with stream:
            stream.seek(start)
            while chunk := stream.read(CHUNK_BYTES if end is None else min(CHUNK_BYTES, end - stream.tell())):
                yield chunk

    def remove(self, keys: Iterable[str]) -> None:
        self._root_status()
        for key in keys:
            with rights_of(self._rights):
                (self._top / key).unlink(missing_ok=True)

    def remove_unfinished(self, folder: str) -> None:
        for parent, folders, files in self._walk(self._top / folder):
            for path in (Path(parent, name) for name in (*folders, *files) if _DRAFT.fullmatch(name)):
                with rights_of(self._rights), suppress(FileNotFoundError):
                    if path.lstat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        (shutil.rmtree if path.is_dir() else Path.unlink)(path)

    def write_as_large(self, key: str, content: bytes) -> None:
        self.write(key, iter([content]))

    def _root_status(self) -> os.stat_result:
        """Look at the store's folder. With its mount missing, all objects would look deleted."""
        self._check_owner()
        with rights_of(self._rights):
            if not self._root.is_dir():
                raise NotADirectoryError("there is no such folder on this machine")
            return self._root.stat()

    def _check_owner(self) -> None:
        """Make a person's folder if their store is there, and refuse one that somebody else has made."""
        if not (owner := self._owner):
            return
        with suppress(FileNotFoundError), rights_of(self._rights):
            if self._root.lstat().st_uid != owner.uid:
                raise PermissionError("that folder belongs to another user, who could read what is put there")
            return
        # A network disk may give root fewer rights than the person has.
        for rights in (None, self._rights):
            with suppress(OSError), rights_of(rights):
                open_to_people(self._root.parents[1])
        with suppress(FileNotFoundError, FileExistsError), rights_of(self._rights):
            self._root.mkdir(0o700)
            os.chown(self._root, owner.uid, owner.gid, follow_symlinks=False)
            sync_to_disk(self._root.parent)

    def _walk(self, folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
        def on_error(error: OSError) -> None:
            if not (isinstance(error, FileNotFoundError) or _DRAFT.fullmatch(Path(error.filename).name)):
                raise error

        steps = os.walk(folder, onerror=on_error)
        while True:
            # The caller goes on between the steps, with its own rights.
            with rights_of(self._rights):
                step = next(steps, None)
            if not step:
                self._root_status()
                return
            yield step

    def _make_parents(self, path: Path, root: os.stat_result, until_written: ExitStack) -> None:
        """Make the folders above a path. Each gets its name last, so none is ever closed to the group."""
        if (folder := path.parent) == self._root or folder.is_dir():
            return
        self._make_parents(folder, root, until_written)
        (draft := draft_beside(folder)).mkdir(0o700)
        _share(draft, root, _FOLDER_BITS)
        # A rename replaces an empty folder, and fails whoever is writing into that.
        (draft / draft.name).touch(0o600)
        try:
            draft.rename(folder)
            until_written.callback((folder / draft.name).unlink, missing_ok=True)
        except OSError:
            shutil.rmtree(draft)
            if not folder.is_dir():
                raise
