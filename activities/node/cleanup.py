"""Removes a node's old scratch folders, cached files, logs and checkpoints."""

import asyncio
import logging
import os
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.dirs import NodeDirs, owner_of
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json
from mulligan.activities.node.files.stream_files import STREAM
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.expiry import expire_if_due
from mulligan.activities.store.store import Store, StoreAwayError
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.threads import DaemonThreads

_INTERVAL = 3600.0
_LOOK_INTERVAL = 1.0
# Apart, so that a node's own disk is still cleaned while its shared folder hangs.
_OWN_THREADS, _SHARED_THREADS = DaemonThreads(4), DaemonThreads(1)

log = logging.getLogger(__name__)


async def keep_cleaning(client: Client, setup: NodeSetup) -> NoReturn:
    """Clean up at intervals. The last time is on disk, since an embedded stack may live for seconds."""
    marker = setup.dirs.root / "swept"
    while True:
        await asyncio.sleep(_LOOK_INTERVAL)
        options = setup.options()
        if _age(marker) >= min(_INTERVAL, options.keep_scratch, options.keep_logs):
            with logging_failures("Could not clean up", RPCError, TimeoutError):
                await clean_up(client, setup.dirs, options)
            for location in read_json(setup.dirs.stores) or ():
                with logging_failures("Could not clean up the store", RPCError, StoreAwayError, TimeoutError):
                    async with asyncio.timeout(_INTERVAL):
                        store = Store(location, client.namespace, setup.pool)
                        await expire_if_due(client, setup.pool, store, options.keep_logs)
            with logging_failures("Could not note the time of the clean-up", OSError):
                marker.touch()


async def clean_up(client: Client, dirs: NodeDirs, options: NodeOptions) -> None:
    for root, threads in ((dirs.root, _OWN_THREADS), (dirs.shared, _SHARED_THREADS)):
        if not root:
            continue
        find = partial(_expired, root, options, has_scratch=root == dirs.root)
        for job, owner in await threads.call_within(_INTERVAL, str(root), find):
            if not any(dirs.live.glob(f"{job.name}-*")) and not await _is_needed(client, owner):
                await threads.call_within(_INTERVAL, str(job), partial(remove_folder, job))


async def _is_needed(client: Client, job: str) -> bool:
    """Whether a job or its array is open. A packed index has no workflow, yet its pack needs its folder."""
    array, _, index = job.rpartition(".")
    return await rpc.is_open(client, job) or bool(
        array and index.isdecimal() and await rpc.is_open(client, array)
    )


def _expired(root: Path, options: NodeOptions, *, has_scratch: bool) -> list[tuple[Path, str]]:
    """Remove old scratch and cache. Return the other folders that are old enough to go, with their jobs."""
    expired = []
    if has_scratch:
        for cached in root.glob("cache/*"):
            if _age(cached) >= max(options.keep_scratch, _INTERVAL):
                cached.unlink(missing_ok=True)
    for job in root.glob("jobs/*"):
        parts = list(job.glob("*"))
        for attempt in map(AttemptDir, parts):
            is_attempt = attempt.path.name[0].isdigit()
            if has_scratch and is_attempt and options.keep_scratch <= _age(attempt.result) < float("inf"):
                for scratch in attempt.path.glob(f"{attempt.scratch.name}*"):
                    remove_folder(scratch)
        for stream in job.glob(f"*/{STREAM}"):
            # The `run` that was to remove it has gone.
            if min(_age(stream), _age(stream / "log")) >= max(options.keep_scratch, _INTERVAL):
                expired.append((stream, owner_of(job)))
        changed = (job, job / "checkpoint", *job.glob("*/log"), *(AttemptDir(each).result for each in parts))
        if min(map(_age, changed)) >= options.keep_logs:
            expired.append((job, owner_of(job)))
    return expired


def _age(path: Path) -> float:
    try:
        return time.time() - path.lstat().st_mtime
    except OSError:
        return float("inf")


def remove_folder(folder: Path) -> None:
    """Remove a folder, following no link, even if a job left folders that their owner cannot write to."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and os.geteuid():
        folder.chmod(0o700)
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                with suppress(OSError):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        log.warning("Could not remove %s.", folder)
