"""Removes a node's old scratch folders, cached files, logs and checkpoints."""

import asyncio
import logging
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.dirs import CHECKPOINT_DRAFT, NodeDirs, owner_of
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json
from mulligan.activities.node.files.stream_files import STREAM
from mulligan.activities.node.leftovers import unless_pinned
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trees import remove_tree
from mulligan.activities.store.drafts import remove_abandoned_drafts
from mulligan.activities.store.expiry import expire_if_due
from mulligan.activities.store.store import Store, StoreAwayError
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.spec.files import S3, account_of_store

_INTERVAL = 3600.0
_LOOK_INTERVAL = 1.0
# Apart, so that a node's own disk is still cleaned while its shared folder hangs.
_OWN_THREADS, _SHARED_THREADS = DaemonThreads(4), DaemonThreads(1)

log = logging.getLogger(__name__)


async def keep_cleaning(client: Client, setup: NodeSetup) -> NoReturn:
    """Clean up at intervals. The last time is on disk, since an embedded stack may live for seconds."""
    marker = setup.dirs.lasting_root / "swept"
    while True:
        await asyncio.sleep(_LOOK_INTERVAL)
        options = setup.options()
        if _age(marker) >= min(_INTERVAL, options.keep_scratch, options.keep_logs):
            with logging_failures("Could not clean up", RPCError, TimeoutError):
                await clean_up(client, setup.dirs, options)
            for store in await _OWN_THREADS.call(
                partial(stores_used, setup.dirs, client.namespace, setup.pool)
            ):
                with logging_failures("Could not clean up the store", RPCError, StoreAwayError, TimeoutError):
                    async with asyncio.timeout(_INTERVAL):
                        await expire_if_due(client, setup.pool, store, options.keep_logs)
            with logging_failures("Could not note the time of the clean-up", OSError):
                marker.touch()


def stores_used(dirs: NodeDirs, namespace: str, pool: str) -> list[Store]:
    """List the stores to clean. Root cleans a person's part with their rights, or not at all."""
    stores = [Store(location, namespace, pool) for location in read_json(dirs.stores) or ()]
    for location in read_json(dirs.stores_of_people) or ():
        user = JobUser.find(str(account_of_store(location)))
        if user or location.startswith(S3):
            stores.append(Store(location, namespace, pool, user.as_folder_owner if user else None))
    return stores


async def clean_up(client: Client, dirs: NodeDirs, options: NodeOptions) -> None:
    for root, threads in ((dirs.root, _OWN_THREADS), (dirs.shared, _SHARED_THREADS)):
        if not root:
            continue
        find = partial(
            _expired,
            root,
            options,
            has_scratch=root == dirs.root,
            has_scratch_of_pilots=dirs.is_root_brief and root != dirs.root,
        )
        for path, owner in await threads.call_within(_INTERVAL, str(root), find):
            if not any(dirs.live.glob(f"{path.name}-*")) and not await is_needed(client, owner):
                await threads.call_within(_INTERVAL, str(path), partial(_remove_or_log, path))


async def is_needed(client: Client, job: str) -> bool:
    """Whether a job or its array is open. A packed index has no workflow, yet its pack needs its folder."""
    array, _, index = job.rpartition(".")
    return await rpc.is_open(client, job) or bool(
        array and index.isdecimal() and await rpc.is_open(client, array)
    )


def _expired(
    root: Path, options: NodeOptions, *, has_scratch: bool, has_scratch_of_pilots: bool = False
) -> list[tuple[Path, str]]:
    """Remove old scratch and cache. Return the other folders that are old enough to go, with their jobs."""
    expired = []
    if has_scratch:
        for cached in root.glob("cache/*"):
            with logging_failures(f"Could not remove {cached}", OSError), unless_pinned(cached) as is_unused:
                if is_unused and _age(cached) >= max(options.keep_scratch, _INTERVAL):
                    cached.unlink(missing_ok=True)
        remove_abandoned_drafts(root / "cache")
    if has_scratch_of_pilots:
        # A job on another machine may have one mounted, for as long as it runs.
        for image in root.glob("images/*"):
            if _age(image) >= max(options.keep_logs, _INTERVAL):
                _remove_or_log(image)
    for job in root.glob("jobs/*"):
        with logging_failures(f"Could not clean up {job}", OSError):
            if has_scratch:
                expired += [(path, owner_of(job)) for path in _clean_scratch(job, options)]
            if has_scratch_of_pilots:
                expired += [(path, owner_of(job)) for path in _old_scratch_of_pilots(job, options)]
            expired += [(path, owner_of(job)) for path in _old_lasting_folders(job, options)]
    return expired


def _clean_scratch(job: Path, options: NodeOptions) -> list[Path]:
    """Remove a job's old scratch folders. Return those whose outputs the job may still be waiting for."""
    unsent = []
    for attempt in map(AttemptDir, job.glob("[0-9]*")):
        if options.keep_scratch <= _age(attempt.result) < float("inf"):
            for scratch in attempt.work_folders():
                if attempt.unsent.exists():
                    unsent.append(scratch)
                else:
                    _remove_or_log(scratch)
    # A killed agent left it, unless an attempt is waiting for it.
    if (draft := job / CHECKPOINT_DRAFT).exists() and not any(
        NodeDirs(job.parents[1]).live.glob(f"{job.name}-*")
    ):
        _remove_or_log(draft)
    return unsent


def _old_scratch_of_pilots(job: Path, options: NodeOptions) -> list[Path]:
    """List old scratch folders. Their results went with their pilots, so the files beside tell the age."""
    attempts = (AttemptDir(each) for each in job.glob("[0-9]*"))
    return [
        each.scratch
        for each in attempts
        if each.scratch.exists()
        and min(map(_age, (each.scratch, *each.path.glob("*")))) >= options.keep_scratch
    ]


def _old_lasting_folders(job: Path, options: NodeOptions) -> list[Path]:
    # The `run` that was to remove a stream has gone.
    old = [
        stream
        for stream in job.glob(f"[0-9]*/{STREAM}")
        if min(_age(stream), _age(stream / "log")) >= max(options.keep_scratch, _INTERVAL)
    ]
    results = (AttemptDir(each).result for each in job.glob("*"))
    changed = (job, job / "checkpoint", *job.glob("[0-9]*/log"), *results)
    return [job] if min(map(_age, changed)) >= options.keep_logs else old


def _age(path: Path) -> float:
    try:
        return time.time() - path.lstat().st_mtime
    except OSError:
        return float("inf")


def _remove_or_log(folder: Path) -> None:
    with logging_failures(f"Could not remove {folder}", OSError):
        remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """Remove all that can be removed of a folder, and log what stays."""
    if obstacle := remove_tree(folder):
        log.warning("Could not remove all of %s: %s", folder, obstacle)
