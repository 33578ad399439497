"""Carries a job's checkpoint between nodes, through the store. `engine/attempt/checkpoints.py` decides."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from mulligan.activities.node.cleanup import remove_folder
from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.process.checkpoint_folder import (
    BeingWrittenError,
    CheckpointFolder,
    RunningCopy,
)
from mulligan.activities.node.process.resumption import last_saved, note_resumption
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.checkpoint_copies import CheckpointCopies, InStore
from mulligan.activities.store.store import Store, StoreAwayError, StoredFileError
from mulligan.activities.store.transfer import (
    FILES_AT_ONCE,
    OnProgress,
    TransferProgress,
    checked_chunks,
    set_time,
)
from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.checkpoints import (
    Checkpoint,
    LocalCopy,
    Scanned,
    Version,
    from_attempt_number,
    merge,
    tree_of,
)
from mulligan.engine.attempt.file_list import LIMITS, MOST_BYTES, MOST_FILES
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.errors import InputError

_INTERVAL = 120.0
# How long a running job's open files are waited for, and how often they are looked at.
_OPEN_SECONDS, _LOOK_INTERVAL = 60.0, 3.0
# Apart from the store's, so that running jobs' checkpoints hold up no other job's start or end.
_RUNNING_THREADS = DaemonThreads(4)

log = logging.getLogger(__name__)


class _Replicas:
    """What the replicas of a job on one node share, as they share its folder."""

    def __init__(self) -> None:
        self.lock, self.running = asyncio.Lock(), 0


_REPLICAS: WeakValueDictionary[Path, _Replicas] = WeakValueDictionary()


class AttemptCheckpoint:
    """One replica's part in its job's checkpoint. It does nothing on a node that has a shared folder."""

    def __init__(self, setup: NodeSetup, store: Store, request: AttemptRequest) -> None:
        self._dirs, self._user, self._store, self._id = setup.dirs, setup.user, store, request.id
        self._last_saved = partial(last_saved, setup, request.id)
        self._is_private = setup.has_other_users
        self._is_gang = request.spec.replicas > 1
        self._folder = CheckpointFolder(setup.dirs.checkpoint(request.id), setup.user and setup.user.ids)
        self._note = setup.dirs.checkpoint_note(request.id)
        self._copies = CheckpointCopies(store, request.id, is_gang=self._is_gang)
        self._replicas = _REPLICAS.setdefault(self._folder.root, _Replicas())
        # The files that stayed open for writing all through the last interval's wait.
        self._stayed_open: set[str] = set()

    async def keep_storing(self) -> NoReturn:
        """Store the checkpoint at intervals, in case the node is lost."""
        self._replicas.running += 1
        try:
            while True:
                await asyncio.sleep(_INTERVAL)
                with logging_failures(
                    f"Could not store the checkpoint of job {self._id.job}",
                    StoreAwayError,
                    InputError,
                    OSError,
                ):
                    if self._dirs.attempt(self._id).started.exists():
                        await self._store_between_writes()
        finally:
            self._replicas.running -= 1

    async def _store_between_writes(self) -> None:
        if not await self.needs_storing():
            return None
        modes = await self._open_throughout()
        # A slow save must not pass for a file that the job keeps open, as it does a log or a database.
        kept_open = {
            path for path, mode in modes.items() if mode.startswith("a") or path in self._stayed_open
        }
        self._stayed_open = set(modes)
        give_up = time.monotonic() + _OPEN_SECONDS
        while True:
            try:
                return await self._store_changes(is_running=True, kept_open=kept_open)
            except BeingWrittenError:
                if time.monotonic() >= give_up:
                    raise
            await asyncio.sleep(_LOOK_INTERVAL)

    async def _open_throughout(self) -> dict[str, str]:
        """Wait for the files that are open for writing to be closed. Return the rest, with their modes."""
        give_up, look = time.monotonic() + _OPEN_SECONDS, partial(self._folder.writers, set())
        still_open: dict[str, str] = await _RUNNING_THREADS.call(look)
        while still_open and time.monotonic() < give_up:
            await asyncio.sleep(_LOOK_INTERVAL)
            modes = await _RUNNING_THREADS.call(look)
            still_open = {path: modes[path] for path in still_open if path in modes}
        return still_open

    async def needs_storing(self) -> bool:
        if self._dirs.shared:
            return False
        with suppress(InputError, OSError):
            return await asyncio.to_thread(self._has_changes)
        return True

    async def store_at_end(self) -> None:
        if not await self.needs_storing():
            return
        if self._replicas.running:
            # A replica that is still writing stores the folder at its own end.
            with suppress(BeingWrittenError):
                await self._store_changes(is_running=True)
        else:
            await self._store_changes(is_running=False)

    async def _store_changes(self, *, is_running: bool, kept_open: Collection[str] = ()) -> None:
        run = _RUNNING_THREADS.call if is_running else self._store.run
        async with self._replicas.lock:
            is_done = not await run(self._has_changes)
            while not is_done:
                is_done = await self._send(run, is_running=is_running, kept_open=kept_open)

    def _has_changes(self) -> bool:
        local, found = self._read_note(), self._folder.scan()
        is_ours = local.user <= self._id.number and not local.is_being_replaced
        return is_ours and not local.with_changes(found, is_gang=self._is_gang).is_stored

    async def _send(
        self,
        run: Callable[[Callable[[], Any]], Awaitable[Any]],
        *,
        is_running: bool,
        kept_open: Collection[str],
    ) -> bool:
        """Send what has changed. Return False if another node's clean-up took a file that this copy needs."""
        with (
            tempfile.TemporaryFile(dir=self._note.parent) as spool,
            TransferProgress(0).lasting() as progress,
        ):
            copy = RunningCopy(self._folder, spool)
            in_store: InStore = await run(self._copies.read)
            local: LocalCopy = await run(self._read_note)

            def look() -> tuple[LocalCopy, list[tuple[Version, Scanned]]]:
                lacking = self._copies.lacking(local.checkpoint, in_store)
                known = local.with_versions(each.but(key=None) for each in lacking)
                bystanders = self._folder.bystanders() if is_running else set()
                found = self._folder.scan_one_moment(kept_open)
                if len(found) > MOST_FILES or sum(each.entry.size for each in found.values()) > MOST_BYTES:
                    raise InputError(f"it passes the limit of {LIMITS}.")
                if is_running:
                    copy.take(_files_to_read(known, found), bystanders, progress, kept_open)
                now = known.with_changes(found, is_gang=self._is_gang)
                ours = now.checkpoint.but(attempt=self._id.number)
                merged = merge([*in_store.copies.values(), ours], is_gang=self._is_gang).by_path()
                return now, [
                    (each, found[path])
                    for path, each in ours.by_path().items()
                    if each.is_unsent and merged.get(path) == each and path in found
                ]

            local, unsent = await run(look)
            sent: list[Version] = []

            async def send(file: tuple[Version, Scanned]) -> None:
                sent.append(await run(partial(self._copies.send, file[0], copy.chunks(file[1]), progress)))

            try:
                await for_each(unsent, send, 2 if is_running else FILES_AT_ONCE)
            finally:
                # What was sent is not sent again, even if the rest fails.
                local = local.but(user=self._id.number, is_stored=False)
                local = await asyncio.to_thread(lambda: self._write_note(local.with_versions(sent)))
        is_whole: bool = await run(lambda: self._copies.publish(local.to_store(), in_store))
        is_all_sent = not (is_running and any(each.is_unsent for each in local.checkpoint.versions))
        stored = local.but(
            checkpoint=local.checkpoint.but(attempt=local.user), is_stored=is_whole and is_all_sent
        )
        await asyncio.to_thread(self._write_note, stored)
        return is_whole

    async def restore(self, on_progress: OnProgress | None = None) -> None:
        """Bring the folder up to date with the store."""
        if self._id.number == 1 or self._dirs.shared:
            return
        await self._restore(on_progress)
        note_resumption(self._dirs.attempt(self._id), await asyncio.to_thread(self._last_saved))

    async def _restore(self, on_progress: OnProgress | None) -> None:
        async with self._replicas.lock:
            stored = await self._store.run(self._copies.read_all)
            while True:
                try:
                    return await self._restore_from(stored, on_progress)
                except StoredFileError as error:
                    # Another node may have stored a newer copy, and removed this one.
                    tried, stored = stored, await self._store.run(self._copies.read_all)
                    if stored == tried:
                        # A job can do without a checkpoint that is damaged.
                        log.warning("Could not restore the checkpoint of job %s: %s", self._id.job, error)
                        stored = []

    async def _restore_from(self, stored: list[Checkpoint], on_progress: OnProgress | None) -> None:
        run, draft = self._store.run, self._dirs.checkpoint_draft(self._id)
        try:
            present = await run(self._folder.scan)
        except (BeingWrittenError, OSError) as error:
            log.warning("Could not read the checkpoint of job %s: %s", self._id.job, error)
            if not await run(partial(self._make_way_for, stored)):
                return
            present = {}
        local = await run(self._read_note)
        if local.user >= self._id.number:
            return
        local = await run(partial(local.with_changes, present, is_gang=self._is_gang))
        merged = await run(partial(merge, [*stored, local.checkpoint], is_gang=self._is_gang))
        tree = await run(partial(tree_of, merged))
        have, stamps = local.checkpoint.by_path(), dict(local.stamps)
        wanted = [
            each for path, each in tree.items() if each.key and (have.get(path) != each or path not in stamps)
        ]
        fetched = {each.entry.path: draft / str(position) for position, each in enumerate(wanted)}

        def replace() -> None:
            if self._user:
                for path in (*fetched.values(), draft):
                    self._user.give(path)
            self._folder.replace(present, {path: each.entry for path, each in tree.items()}, fetched)

        try:
            await run(partial(remove_folder, draft))
            draft.mkdir(0o700)
            with TransferProgress(0, on_progress).lasting() as progress:
                await for_each(
                    wanted,
                    lambda each: run(partial(self._fetch, each, fetched[each.entry.path], progress)),
                    FILES_AT_ONCE,
                )
            if merged.by_path() != have or local.is_being_replaced:
                await run(partial(self._write_note, local.but(is_being_replaced=True)))
                await run(replace)
                present = await run(self._folder.scan)
        finally:
            await asyncio.to_thread(remove_folder, draft)
        in_store = await run(partial(merge, stored, is_gang=self._is_gang))
        restored = LocalCopy(
            user=self._id.number,
            checkpoint=merged,
            stamps=tuple((path, each.stamp) for path, each in present.items()),
            is_stored=merged.by_path() == in_store.by_path(),
        )
        await run(partial(self._write_note, restored))

    def _make_way_for(self, stored: list[Checkpoint]) -> bool:
        """Empty a folder that cannot be read, if a later attempt has stored one. Return whether it did."""
        saved = read_json(self._note)
        local = LocalCopy(user=saved) if isinstance(saved, int) else self._read_note()
        if all(each.attempt <= local.user for each in stored):
            self._write_note(local.but(user=self._id.number))
            return False
        self._write_note(LocalCopy(is_being_replaced=True))
        remove_folder(self._folder.root)
        self._folder.root.mkdir(0o700 if self._is_private else 0o777)
        if self._user:
            self._user.give(self._folder.root)
        return True

    def _fetch(self, version: Version, target: Path, progress: TransferProgress) -> None:
        entry = version.entry
        with target.open("xb") as stream:
            for chunk in checked_chunks(self._store, str(version.key), str(entry.digest), entry.size):
                progress.add(stream.write(chunk))
        target.chmod(entry.mode)
        set_time(target, entry)

    def _read_note(self) -> LocalCopy:
        if isinstance(saved := read_json(self._note), int):
            return from_attempt_number(saved, self._note.stat().st_mtime_ns, self._folder.scan())
        return LocalCopy.model_validate(saved or {})

    def _write_note(self, local: LocalCopy) -> LocalCopy:
        write_json(self._note, local.model_dump(mode="json", exclude_defaults=True))
        return local


def _files_to_read(local: LocalCopy, found: dict[str, Scanned]) -> list[Scanned]:
    """Return the files that have changed, or were never sent."""
    stamps = dict(local.stamps)
    unsent = {each.entry.path for each in local.checkpoint.versions if each.is_unsent}
    return [
        each
        for path, each in found.items()
        if each.entry.digest and (each.stamp != stamps.get(path) or path in unsent)
    ]
