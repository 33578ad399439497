"""Reads and fills a job's checkpoint folder, with no more rights than the job has. Every call blocks."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path
from typing import IO

import psutil

from mulligan.activities.store.file_lists import can_be_listed, open_file
from mulligan.activities.store.rights import UserIds, rights_of
from mulligan.activities.store.store import CHUNK_BYTES
from mulligan.activities.store.transfer import TransferProgress, set_time
from mulligan.engine.attempt.checkpoints import NOT_HASHED, Scanned
from mulligan.engine.attempt.file_list import FileEntry
from mulligan.engine.errors import InputError
from mulligan.engine.words import printable

_MOST_HELD_OPEN = 100


class BeingWrittenError(InputError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{printable(path)} is being written.")


def _stamp(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"d{status.st_mode:o}"
    return f"f{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class CheckpointFolder:
    def __init__(self, root: Path, user: UserIds | None) -> None:
        self.root, self._user = root, user

    def scan(self) -> dict[str, Scanned]:
        """Find the files, folders and links. Raise `BeingWrittenError` if one vanishes meanwhile."""
        found, unread = {}, [self.root] if self.root.exists() else []
        with rights_of(self._user):
            while unread:
                try:
                    for path in unread.pop().iterdir():
                        if can_be_listed(status := path.lstat()):
                            entry = self._entry(path, status)
                            found[entry.path] = Scanned(entry, _stamp(status), status.st_ctime_ns)
                            unread += [path] if entry.is_folder else []
                except FileNotFoundError as error:
                    raise BeingWrittenError(error.filename) from None
        return found

    def scan_one_moment(self, kept_open: Collection[str]) -> dict[str, Scanned]:
        """Scan twice, so that a file which grows is not seen as it was before another's last change."""
        first = self.scan()
        if not kept_open:
            return first
        found = self.scan()
        for path in found:
            if path not in kept_open and found[path] != first.get(path):
                raise BeingWrittenError(path)
        return found

    def _entry(self, path: Path, status: os.stat_result) -> FileEntry:
        entry = FileEntry(path=path.relative_to(self.root).as_posix(), mode=status.st_mode & 0o777)
        if stat.S_ISDIR(status.st_mode):
            return entry
        if stat.S_ISREG(status.st_mode):
            return entry.but(size=status.st_size, digest=NOT_HASHED, modified_ns=status.st_mtime_ns)
        target = path.readlink()
        # The folder has another path on another node.
        for root in (self.root, self.root.resolve()):
            if target.is_relative_to(root):
                target = Path(os.path.relpath(self.root / target.relative_to(root), path.parent))
        return entry.but(target=str(target), modified_ns=status.st_mtime_ns)

    def open(self, found: Scanned) -> BufferedReader:
        try:
            return open_file(self.root / found.entry.path, self._user)
        except FileNotFoundError:
            raise BeingWrittenError(found.entry.path) from None

    def chunks(self, found: Scanned) -> Iterator[bytes]:
        with self.open(found) as stream:
            yield from _as_found(stream, found.entry, may_grow=False)

    def bystanders(self) -> set[int]:
        """Return the processes that have nothing to do with the folder, so that `writers` is quick."""
        pids = set()
        with rights_of(self._user):
            for process in psutil.process_iter():
                with suppress(psutil.Error, OSError):
                    if process.environ().get("MULLIGAN_CHECKPOINT_DIR") == str(self.root):
                        continue
                    if self._written_by(process):
                        continue
                pids.add(process.pid)
        return pids

    def writers(self, bystanders: set[int]) -> dict[str, str]:
        """Return the files that are open for writing, each with its mode as in `open`."""
        modes: dict[str, str] = {}
        with rights_of(self._user):
            for pid in set(psutil.pids()) - bystanders:
                with suppress(psutil.Error, OSError):
                    modes |= self._written_by(psutil.Process(pid))
        return modes

    def _written_by(self, process: psutil.Process) -> dict[str, str]:
        prefix = f"{self.root.resolve()}/"
        # macOS gives no mode.
        modes = {each.path: getattr(each, "mode", "w") for each in process.open_files()}
        return {
            path.removeprefix(prefix): mode
            for path, mode in modes.items()
            if path.startswith(prefix) and mode != "r"
        }

    def replace(
        self, present: Mapping[str, Scanned], tree: Mapping[str, FileEntry], fetched: Mapping[str, Path]
    ) -> None:
        """Make the folder hold the tree. A file that is not among those fetched stays as it is."""
        folders = sorted(path for path, entry in tree.items() if entry.is_folder)
        with rights_of(self._user):
            for path in (path for path, each in present.items() if each.entry.is_folder):
                (self.root / path).chmod(0o700)
            for path in sorted(present, reverse=True):
                old, new = present[path].entry, tree.get(path)
                if old.is_folder and not (new and new.is_folder):
                    shutil.rmtree(self.root / path)
                elif not old.is_folder and not (new and new.digest):
                    (self.root / path).unlink()
            for path in folders:
                (self.root / path).mkdir(exist_ok=True)
            for path, entry in tree.items():
                if entry.target:
                    (self.root / path).symlink_to(entry.target)
                    set_time(self.root / path, entry)
                elif path in fetched:
                    fetched[path].replace(self.root / path)
            for path in reversed(folders):
                (self.root / path).chmod(tree[path].mode)


def _as_found(stream: BufferedReader, entry: FileEntry, *, may_grow: bool) -> Iterator[bytes]:
    """Yield an open file's content as a scan found it. Raise `BeingWrittenError` if that is gone."""
    while chunk := stream.read(min(CHUNK_BYTES, entry.size - stream.tell())):
        yield chunk
    status = os.fstat(stream.fileno())
    is_same = (status.st_size, status.st_mtime_ns) == (entry.size, entry.modified_ns)
    if stream.tell() != entry.size or not (is_same or may_grow):
        raise BeingWrittenError(entry.path)


class RunningCopy:
    """Files of a running job as they were at one moment, so that it may go on while they are sent."""

    def __init__(self, folder: CheckpointFolder, spool: IO[bytes]) -> None:
        self._folder, self._spool = folder, spool
        self._offsets: dict[str, int] = {}

    def take(
        self,
        files: Sequence[Scanned],
        bystanders: set[int],
        progress: TransferProgress,
        kept_open: Collection[str],
    ) -> None:
        """Copy files that were just found, and leave none out: the others could mislead without it.

        One that is open for writing stops the copy, unless the job keeps it open. A log may grow meanwhile.
        """
        with ExitStack() as held:
            # These are the likeliest to be replaced by a rename, which leaves an open file as it is.
            newest = sorted(files, key=lambda each: each.changed_ns)[-_MOST_HELD_OPEN:]
            streams = {each.entry.path: held.enter_context(self._folder.open(each)) for each in newest}
            modes = self._folder.writers(bystanders)
            for path in (each.entry.path for each in files):
                if path in modes and path not in kept_open:
                    raise BeingWrittenError(path)
            # The job needs the disk more. What has no room is sent from where it is.
            room = shutil.disk_usage(self._folder.root).free // 2
            for each in sorted(files, key=lambda each: each.entry.size):
                if (room := room - each.entry.size) >= 0:
                    self._offsets[path := each.entry.path] = self._spool.tell()
                    with streams.get(path) or self._folder.open(each) as stream:
                        for chunk in _as_found(stream, each.entry, may_grow=modes.get(path, "r+") != "r+"):
                            progress.add(self._spool.write(chunk))
        self._spool.flush()

    def chunks(self, found: Scanned) -> Iterator[bytes]:
        if (start := self._offsets.get(found.entry.path)) is None:
            yield from self._folder.chunks(found)
            return
        for offset in range(start, end := start + found.entry.size, CHUNK_BYTES):
            yield os.pread(self._spool.fileno(), min(CHUNK_BYTES, end - offset), offset)
