"""Keeps room on a node's disk: it removes a success's scratch, and under pressure whatever else can go."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.cleanup import is_needed, remove_folder
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.leftovers import Leftover, oldest_first
from mulligan.activities.node.process.forkserver import is_supervised
from mulligan.activities.node.trees import disk_of, remove_tree, space_of
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.disk import PRESSED, SHORT
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.job.state import State
from mulligan.engine.spec.quantities import MEBIBYTE

# How long an attempt's start or end waits for a removal, which then goes on beside it.
_PATIENCE = 1.0
_MOST_TIME_SHARE, _QUICK_SEARCH_SECONDS = 0.05, 0.25
_STARTING_SECONDS = 10.0
_ASKING_SECONDS = 5.0
_FIRST_LOOK, _SLOWEST_LOOK = 0.1, 60.0
_REMEASURED_BELOW = 0.9

log = logging.getLogger(__name__)


def measured_disk(dirs: NodeDirs) -> int:
    """Return the room that jobs could have: what is free, and what scratch and the cache hold.

    Those take long to measure, so the last figure stands while nearly as much is free.
    """
    disk = disk_of(dirs.root)
    room, noted = disk.free.bytes, read_json(dirs.disk_note)
    if noted and noted * _REMEASURED_BELOW <= room <= noted <= disk.size.bytes:
        room = noted
    elif not noted or room < noted:
        room += space_of([dirs.cache, *dirs.root.glob("jobs/*/[0-9]*/work*")]).bytes
    if room != noted:
        with suppress(OSError):
            write_json(dirs.disk_note, room)
    return max(room - disk.least_free(SHORT).bytes, 0) // MEBIBYTE * MEBIBYTE


class DiskKeeper:
    def __init__(self, client: Client, dirs: NodeDirs) -> None:
        self._client, self._dirs = client, dirs
        self._tasks: set[asyncio.Task[None]] = set()
        self._removing_threads = DaemonThreads(4)
        # A pilot has its scratch on one disk and its cache on another. One that hangs holds up no other.
        self._places = {
            root: (asyncio.Lock(), DaemonThreads(1)) for root in dict.fromkeys((dirs.root, dirs.lasting_root))
        }
        self._next_search = dict.fromkeys(self._places, 0.0)
        # The `disk` of each attempt, and when it was about to start.
        self._booked: dict[Path, tuple[int, float]] = {}
        # Each is named in the log once.
        self._stuck: set[Path] = set()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def relieve(self, patience: float, *, is_urgent: bool) -> None:
        """Remove leftovers from a disk that is under pressure. Unless that is urgent, search only seldom."""
        due = (root for root, (lock, _) in self._places.items() if is_urgent or not lock.locked())
        await asyncio.gather(
            *(self._within(patience, self._free(root, 0, is_urgent=is_urgent)) for root in due)
        )

    async def make_room(self, wanted: int, patience: float = _PATIENCE) -> None:
        """Remove leftovers until so many more bytes would put no disk under pressure."""
        await asyncio.gather(*(self._within(patience, self._free(root, wanted)) for root in self._places))

    async def book(self, folder: AttemptDir, size: int, patience: float) -> None:
        """Make room for an attempt's `disk`, and for that of the others, which may not have used theirs."""
        now = time.monotonic()
        self._booked = {
            path: (booked, since)
            for path, (booked, since) in self._booked.items()
            if (now < since + _STARTING_SECONDS and not AttemptDir(path).result.exists())
            or is_supervised(AttemptDir(path))
        } | {folder.path: (size, now)}
        await self.make_room(sum(booked for booked, _ in self._booked.values()), min(patience, _PATIENCE))

    async def after_success(self, request: AttemptRequest, folder: AttemptDir) -> None:
        """Remove the scratch of an attempt whose outputs are safe. A replica's stays if its gang fails."""
        if request.spec.replicas > 1:
            self._begin(self._remove_after_gang(request, folder))
        elif self._dirs.is_root_brief or not _remove_if_empty(request, folder):
            await self._within(_PATIENCE, self._remove_scratch(folder))

    async def _remove_scratch(self, folder: AttemptDir) -> None:
        def remove() -> None:
            for each in folder.work_folders():
                remove_folder(each)

        with logging_failures(f"Could not remove {folder.scratch}", OSError):
            await self._removing_threads.call(remove)

    async def _remove_after_gang(self, request: AttemptRequest, folder: AttemptDir) -> None:
        pause = _FIRST_LOOK
        while True:
            await asyncio.sleep(pause := min(pause * 1.5, _SLOWEST_LOOK))
            with suppress(RPCError):
                if not (job := await rpc.describe(self._client, request.id.job)):
                    return
                if not rpc.is_going(job):
                    break
        if search_attributes.state_of(job) is State.SUCCEEDED:
            await self._remove_scratch(folder)

    def _begin(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Could not clean up.", exc_info=error)

    async def _within(self, patience: float, work: Coroutine[None, None, None]) -> None:
        await asyncio.wait([self._begin(work)], timeout=patience)

    async def _free(self, root: Path, wanted: int, *, is_urgent: bool = False) -> None:
        lock, thread = self._places[root]

        def is_pressed() -> bool:
            return bool(disk_of(root).lacks(PRESSED, wanted))

        with logging_failures(f"Could not make room in {root}", OSError):
            async with lock:
                is_due = is_urgent or time.monotonic() >= self._next_search[root]
                if not (is_due and await thread.call(is_pressed)):
                    return
                began = time.monotonic()
                leftovers = await thread.call(partial(oldest_first, self._dirs, root))
                searched, can_ask = time.monotonic() - began, True
                for leftover in leftovers:
                    if leftover.kept_for:
                        began = time.monotonic()
                        is_kept = await self._is_needed(leftover) if can_ask else None
                        searched, can_ask = searched + time.monotonic() - began, is_kept is not None
                        if is_kept is not False:
                            continue
                    await thread.call(partial(self._remove, leftover))
                    if not await thread.call(is_pressed):
                        return
                # Others' files may keep a disk under pressure for good, and many jobs make a search slow.
                if searched > _QUICK_SEARCH_SECONDS:
                    pause = min(searched / _MOST_TIME_SHARE, _SLOWEST_LOOK)
                    self._next_search[root] = time.monotonic() + pause

    async def _is_needed(self, leftover: Leftover) -> bool | None:
        """Whether its job may still want it, or None if Temporal does not say."""
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(_ASKING_SECONDS):
                if await is_needed(self._client, job := str(leftover.kept_for)):
                    return True
                run = await rpc.describe(self._client, job) if leftover.is_kept_for_retry else None
                return bool(run and search_attributes.state_of(run) is not State.SUCCEEDED)
        return None

    def _remove(self, leftover: Leftover) -> None:
        with leftover.guard() as is_free:
            if not is_free:
                return
            obstacle = remove_tree(leftover.path)
        if not obstacle:
            log.info("Removed %s, to make room.", leftover.path)
        elif leftover.path not in self._stuck:
            self._stuck.add(leftover.path)
            log.warning("Could not remove all of %s: %s", leftover.path, obstacle)


def _remove_if_empty(request: AttemptRequest, folder: AttemptDir) -> bool:
    """Remove a scratch folder that was never used, as most short jobs' are, without the cost of a thread."""
    if not (request.spec.stdin_digest or request.spec.image):
        with suppress(OSError):
            folder.scratch.rmdir()
            return True
    return False
