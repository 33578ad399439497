"""Brings a job's outputs into a folder of the user's, and loses nothing of theirs on the way."""

import itertools
import os
import posixpath
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.store.drafts import draft_beside, draft_of, remove_abandoned_drafts
from mulligan.activities.store.file_lists import digest_and_size
from mulligan.activities.store.input_files import CACHES
from mulligan.activities.store.store import Store, file_key
from mulligan.activities.store.transfer import (
    FILES_AT_ONCE,
    OnProgress,
    TransferProgress,
    read_into,
    read_list,
    set_time,
)
from mulligan.activities.tasks import for_each
from mulligan.engine.attempt.file_list import FileEntry, FileList, mode_in_place_of

_ASIDE = ".yours"
_LONGEST_STEM = 230


class FolderOrigin(NamedTuple):
    """What is known of the folder from before the job ran."""

    # A file that changed after this time was edited meanwhile.
    since: float
    # Set if the folder is the one that the job's files stand for, with what was sent from it by name.
    inputs: dict[str, FileEntry] | None = None
    # The inputs as they were named. What lies in one and was not sent, the job never saw.
    named: tuple[Path, ...] = ()


@dataclass
class FetchReport:
    # These two have names within the folder.
    files: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The new names of the user's versions of files that were edited meanwhile, or never sent.
    set_aside: list[Path] = field(default_factory=list)
    # Where something is in the way that is never replaced, such as a folder or a device.
    blocked: list[Path] = field(default_factory=list)


async def deliver(
    store: Store, digest: str, folder: Path, origin: FolderOrigin, on_progress: OnProgress | None = None
) -> FetchReport:
    listed = await store.run(partial(read_list, store, digest))
    with TransferProgress(listed.size, on_progress).lasting() as progress:
        target = _UsersFolder(store, listed, folder.resolve(), origin, progress)
        await store.run(target.make_folders)
        await for_each(listed.files, lambda each: store.run(partial(target.put_file, each)), FILES_AT_ONCE)
        await store.run(target.finish)
    target.report.files.sort()
    return target.report


class _UsersFolder:
    def __init__(
        self, store: Store, listed: FileList, root: Path, origin: FolderOrigin, progress: TransferProgress
    ) -> None:
        self.report = FetchReport()
        self._store, self._listed, self._root, self._progress = store, listed, root, progress
        self._origin, self._inputs = origin, origin.inputs or {}
        self._usable_folders = {""}
        # Through links, two outputs can be one file here.
        self._writers: dict[tuple[Path, str | None], FileEntry] = {}
        self._turns: dict[Path, threading.Lock] = {}
        self._made_folders: list[FileEntry] = []
        # These may have been moved here meanwhile, which leaves no mark on the files in them.
        self._moved_folders: set[Path] = set()

    def make_folders(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(self._root)
        # Only what is in the way is removed this early, in case the store fails later.
        self._remove(self._listed.replaced)
        for entry in filter(self._has_folder, self._listed.folders):
            if (path := self._root / entry.path).is_symlink() and entry.replaces_link:
                path.unlink()
            if path.is_dir():
                status = path.stat()
                if status.st_ctime > self._origin.since and status.st_ctime_ns != status.st_mtime_ns:
                    self._moved_folders.add(path.resolve())
                remove_abandoned_drafts(path)
            elif os.path.lexists(path):
                self.report.blocked.append(path)
                continue
            else:
                path.mkdir()
                _set_folder_mode(path, entry.mode | 0o700)
                self._made_folders.append(entry)
            self._usable_folders.add(entry.path)

    def put_file(self, entry: FileEntry) -> None:
        if not self._has_folder(entry):
            return
        path = self._root / entry.path
        target = _in_real_folder(path) if entry.replaces_link else Path(os.path.realpath(path))
        with self._turns.setdefault(target, threading.Lock()):
            self._put_at(target, entry)

    def _put_at(self, target: Path, entry: FileEntry) -> None:
        sent = self._sent_from(target) or self._inputs.get(entry.path)
        if target == Path(os.devnull) or self._is_blocked(target):
            return
        self.report.files.append(entry.path)
        if self._writers.setdefault((target, entry.digest), entry) is not entry:
            self._progress.add(entry.size)
            return
        here = _digest_at(target)
        if here == entry.digest or (here and sent and sent.digest == entry.digest):
            # The user has this content, or the job left the content alone and the user has edited it.
            self._progress.add(entry.size)
            if here == entry.digest:
                # Another person's file cannot be given a mode or a time.
                with suppress(PermissionError):
                    target.chmod(mode_in_place_of(target.stat().st_mode, entry, sent))
                    set_time(target, entry)
            return
        with draft_of(target) as draft:
            read_into(draft.stream, self._store, entry, self._progress)
            descriptor, mode = draft.stream.fileno(), entry.mode
            if old := _file_status(target):
                mode = mode_in_place_of(old.st_mode, entry, sent)
                with suppress(PermissionError):
                    os.fchown(descriptor, -1 if os.geteuid() else old.st_uid, old.st_gid)
                # Or a power cut could leave neither version.
                os.fsync(descriptor)
            os.fchmod(descriptor, mode)
            set_time(descriptor, entry)
            self._set_aside_if_unseen(target, entry, sent)
            draft.put_at(target)

    def finish(self) -> None:
        for entry in filter(self._has_folder, self._listed.links):
            self._put_link(entry)
        put = {each.path for each in self._listed.entries}
        # An output that found no place may hold what the job moved.
        if not self.report.blocked:
            self._remove([each for each in self._listed.removed if each not in put])
        for entry in reversed(self._made_folders):
            _set_folder_mode(self._root / entry.path, entry.mode)
            set_time(self._root / entry.path, entry)

    def _put_link(self, entry: FileEntry) -> None:
        # A link of the user's may have put this link, or its target, on another disk.
        path = _in_real_folder(self._root / entry.path)
        target = _in_real_folder(Path(os.path.normpath((self._root / entry.path).parent / str(entry.target))))
        if path != target and not self._is_blocked(path):
            (draft := draft_beside(path)).symlink_to(os.path.relpath(target, path.parent))
            self._set_aside_if_unseen(path, entry, self._sent_from(path))
            draft.replace(path)

    def _has_folder(self, entry: FileEntry) -> bool:
        return posixpath.dirname(entry.path) in self._usable_folders

    def _sent_from(self, real: Path) -> FileEntry | None:
        return self._inputs.get(os.path.relpath(real, self._root))

    def _is_blocked(self, path: Path) -> bool:
        is_blocked = os.path.lexists(path) and not (path.is_symlink() or path.is_file())
        if is_blocked:
            self.report.blocked.append(path)
        return is_blocked

    def _set_aside_if_unseen(self, path: Path, entry: FileEntry, sent: FileEntry | None) -> None:
        if self._is_unseen(path, entry, sent):
            stem = os.fsdecode(os.fsencode(path.name)[:_LONGEST_STEM]) + _ASIDE
            names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            aside = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
            self.report.set_aside.append(path.rename(aside))

    def _is_unseen(self, path: Path, entry: FileEntry, sent: FileEntry | None) -> bool:
        """Whether the user's file holds what the job never had: it was edited meanwhile, or left out."""
        if not (status := _file_status(path)):
            return False
        if sent and sent.digest:
            return _digest_at(path) != sent.digest
        if status.st_ctime <= self._origin.since and self._moved_folders.isdisjoint(path.parents):
            return self._was_left_out(entry)
        if entry.modified_ns is not None and status.st_mtime_ns > entry.modified_ns:
            return True
        # In a folder that is only fetched into, a file that the store had first is from an earlier fetch.
        digest = _digest_at(path) if self._origin.inputs is None else None
        stored = digest and self._store.find(file_key(digest))
        return not (stored and stored.written_at <= status.st_ctime)

    def _was_left_out(self, entry: FileEntry) -> bool:
        """Whether the job may have meant to add to a file that it was not sent."""
        is_in_an_input = any(map((self._root / entry.path).is_relative_to, self._origin.named))
        return is_in_an_input and CACHES.isdisjoint(entry.path.split("/"))

    def _remove(self, names: Iterable[str]) -> None:
        """Remove inputs that the job removed, unless they have changed here."""
        for name in sorted(names, reverse=True):
            path = _in_real_folder(self._root / name)
            # If a link was sent as its content, the job removed a copy, and by hand perhaps only the link.
            is_copy = name in self._inputs and path != self._root / name
            if is_copy or not (sent := self._sent_from(path)):
                continue
            if sent.is_folder:
                # It may hold what was never sent.
                with suppress(OSError):
                    path.rmdir()
            elif _is_as_sent(path, sent):
                path.unlink()
                self.report.removed.append(name)


def _in_real_folder(path: Path) -> Path:
    """Resolve the links on the way to a path, but not the path itself."""
    return Path(os.path.realpath(path.parent), path.name)


def _is_as_sent(path: Path, sent: FileEntry) -> bool:
    if sent.target:
        return path.is_symlink() and path.lstat().st_mtime_ns == sent.modified_ns
    return _digest_at(path) == sent.digest


def _file_status(path: Path) -> os.stat_result | None:
    """Return the status of a plain file, or None for anything else, a link included."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG((status := path.lstat()).st_mode):
            return status
    return None


def _digest_at(path: Path) -> str | None:
    with suppress(PermissionError):
        if _file_status(path):
            return digest_and_size(path)[0]
    return None


def _set_folder_mode(folder: Path, mode: int) -> None:
    """Set a new folder's mode. In a team's folder it inherits the setgid bit, and keeps that."""
    folder.chmod(mode | folder.stat().st_mode & stat.S_ISGID)
