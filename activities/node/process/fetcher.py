"""Puts a job's inputs and its latest checkpoint in place, while its supervisor waits."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from mulligan.activities.node.cleanup import remove_folder
from mulligan.activities.node.disk import DiskKeeper
from mulligan.activities.node.files.attempt_dir import AttemptDir, FetchState, write_json
from mulligan.activities.node.leftovers import pinned
from mulligan.activities.node.process.checkpoints import AttemptCheckpoint
from mulligan.activities.node.process.outputs import AttemptOutputs
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trees import disk_of
from mulligan.activities.store.drafts import draft_of
from mulligan.activities.store.file_lists import digest_and_size
from mulligan.activities.store.handover import gather
from mulligan.activities.store.store import Store, StoreAwayError, StoredFileError, list_key
from mulligan.activities.store.transfer import TransferProgress, checked_chunks, download, parse_list, unpack
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.disk import SHORT
from mulligan.engine.attempt.file_list import MOST_LIST_BYTES, FileEntry, FileList
from mulligan.engine.attempt.handover import HandoverError, Inputs
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.retry.failure import Ending

RETRY_SECONDS = 2.0
_TURN_SECONDS = 0.2
_ROOM_SECONDS = 30.0


class Fetcher:
    def __init__(self, disk: DiskKeeper) -> None:
        self._disk = disk
        # A lock for each file in the cache that attempts are waiting for.
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()
        self._downloading: set[Path] = set()
        self._told_at, self._began_at = 0.0, time.time()

    async def fetch(
        self,
        setup: NodeSetup,
        store: Store,
        request: AttemptRequest,
        folder: AttemptDir,
        outputs: AttemptOutputs,
        running: Iterable[AttemptOutputs],
    ) -> None:
        """Fetch an attempt's files, retrying while the store is away, until the start window ends it."""

        def tell(state: str, message: str | None = None) -> None:
            with logging_failures(f"Could not tell the supervisor of job {request.id.job}", OSError):
                write_json(folder.fetch, FetchState(state=state, message=message))

        while reason := outputs.reason_to_wait(running):
            tell("waiting", reason)
            await asyncio.sleep(_TURN_SECONDS)
        while True:
            try:
                await self._download(setup, store, request, folder)
                await store.run(outputs.note_start)
                return tell("done")
            except StoreAwayError as error:
                tell("waiting", str(error))
            except HandoverError as error:
                return tell(Ending.REFUSED, f"Its inputs cannot be gathered: {error}.")
            except StoredFileError as error:
                return tell(Ending.REFUSED, f"Its inputs cannot be fetched: {error}. Submit it again.")
            except OSError as error:
                return tell(Ending.RETURNED, f"Node {request.node} could not take the job's files: {error}.")
            await asyncio.sleep(RETRY_SECONDS)

    async def _download(
        self, setup: NodeSetup, store: Store, request: AttemptRequest, folder: AttemptDir
    ) -> None:
        self._downloading.add(folder.fetch_progress)
        try:
            await AttemptCheckpoint(setup, store, request).restore(self._tell_of_progress)
            if request.spec.producers:
                listed = await gather(store, Inputs.of(request.spec, request.id.job, request.index))
                await self._fill(
                    setup, store, folder.scratch, partial(self._copy_listed, setup, store, listed)
                )
            elif digest := request.spec.inputs_digest:
                await self._fill(
                    setup, store, folder.scratch, partial(self._copy_inputs, setup, store, digest)
                )
            if digest := request.spec.stdin_digest:
                await self._fill(
                    setup, store, folder.stdin_folder, partial(self._copy_inputs, setup, store, digest)
                )
        finally:
            self._downloading.discard(folder.fetch_progress)

    def _tell_of_progress(self, *_: int) -> None:
        """Begin the start window again for all that download: they may wait for one file, or one thread."""
        if time.monotonic() >= self._told_at + _TURN_SECONDS:
            self._told_at = time.monotonic()
            for path in self._downloading.copy():
                with suppress(OSError):
                    path.touch()

    async def _fill(
        self, setup: NodeSetup, store: Store, folder: Path, make: Callable[[Path], Awaitable[None]]
    ) -> None:
        """Make a folder's files where no job can reach them, and only then give them to the job's user."""
        draft = folder.with_name(f"{folder.name}.draft")

        def hand_over() -> None:
            if user := setup.user:
                for parent, folders, files in os.walk(draft, topdown=False):
                    for name in (*folders, *files):
                        user.give(Path(parent, name))
                user.give(draft)
            remove_folder(folder)
            draft.rename(folder)

        await store.run(partial(remove_folder, draft))
        try:
            draft.mkdir(0o700 if setup.has_other_users else 0o777, parents=True)
            await make(draft)
            await store.run(hand_over)
        finally:
            if draft.exists():
                await asyncio.to_thread(remove_folder, draft)

    async def _copy_inputs(self, setup: NodeSetup, store: Store, digest: str, folder: Path) -> None:
        def cache_list(path: Path) -> None:
            with draft_of(path) as draft:
                draft.stream.writelines(checked_chunks(store, list_key(digest), digest, MOST_LIST_BYTES))
                draft.put_at(path)

        with pinned([digest]):
            saved = await self._cached(setup, store, digest, cache_list)
            listed = await store.run(lambda: parse_list(saved.read_bytes(), digest))
        await self._copy_listed(setup, store, listed, folder)

    async def _copy_listed(self, setup: NodeSetup, store: Store, listed: FileList, folder: Path) -> None:
        async def copy(entry: FileEntry, target: Path) -> None:
            get = partial(download, store, entry, progress=progress)
            if fits_twice or self._place_of(setup, str(entry.digest)).exists():
                source = await self._cached(setup, store, str(entry.digest), get)
                await store.run(partial(shutil.copyfile, source, target))
            else:
                await store.run(partial(get, target))

        with (
            pinned(each.digest for each in listed.entries if each.digest),
            TransferProgress(listed.size, self._tell_of_progress).lasting() as progress,
        ):
            # Once for the cache, and once for the copy.
            await self._disk.make_room(2 * listed.size, _ROOM_SECONDS)
            fits_twice = not disk_of(setup.dirs.root).lacks(SHORT, 2 * listed.size)
            await unpack(listed, folder, copy)

    async def _cached(self, setup: NodeSetup, store: Store, digest: str, get: Callable[[Path], None]) -> Path:
        """Return a cached file, fetched if it is missing or damaged. Its time is its last use."""

        def fill() -> None:
            # The cache is not synced, so a power cut may have spoilt what an earlier agent left.
            is_sound = path.exists() and (
                path.stat().st_mtime > self._began_at or digest_and_size(path)[0] == digest
            )
            if not is_sound:
                get(path)

        setup.dirs.cache.mkdir(mode=0o700, exist_ok=True)
        async with self._locks.setdefault(path := self._place_of(setup, digest), asyncio.Lock()):
            await store.run(fill)
            path.touch()
        return path

    def _place_of(self, setup: NodeSetup, digest: str) -> Path:
        # Digests show in Temporal, so knowing one must not get a person another's file.
        name = f"{digest}.{setup.user.account.pw_uid}" if setup.user and setup.is_for_person else digest
        return setup.dirs.cache / name
