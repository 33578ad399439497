"""Takes a node out of work while it is short of disk or its operator's check fails."""

import asyncio
import logging
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from functools import partial
from pathlib import Path
from typing import NoReturn

from mulligan.activities.node.disk import DiskKeeper
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trees import disk_of
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.disk import SHORT
from mulligan.engine.attempt.error_line import error_line
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import printable, shortened
from mulligan.worker.membership import MachineMembership
from mulligan.worker.shell_command import shell_command

log = logging.getLogger(__name__)

_INTERVAL, _PRESSURE_INTERVAL = 5.0, 1.0
_DISK_SECONDS, _CHECK_SECONDS = 10.0, 30.0
_MOST_OUTPUT_BYTES, _MOST_REASON_BYTES = 4096, 500


class HealthMonitor:
    def __init__(self, setup: NodeSetup, membership: MachineMembership, disk: DiskKeeper) -> None:
        self._setup, self._membership, self._disk = setup, membership, disk
        # Apart, so that a shared folder that hangs does not hide the node's own disk.
        self._threads = {
            folder: DaemonThreads(1) for folder in (setup.dirs.root, setup.dirs.shared) if folder
        }
        self._complaining: str | None = None

    async def keep_checking(self) -> NoReturn:
        while True:
            await asyncio.sleep(_INTERVAL)
            await self.check()

    async def keep_relieving_disk(self) -> NoReturn:
        while True:
            await asyncio.sleep(_PRESSURE_INTERVAL)
            await self._disk.relieve(0, is_urgent=False)

    async def check(self) -> None:
        """Check the node's health. A complaint keeps its first words, as a change takes a new session."""
        source, complaint = await self._first_complaint()
        if source == self._complaining:
            return
        self._complaining, spec = source, self._setup.spec
        reason = complaint and shortened(printable(complaint), _MOST_REASON_BYTES)
        if reason:
            log.warning("Node %s takes no work: %s", spec.name, reason)
        else:
            log.warning("Node %s is healthy again.", spec.name)
        self._membership.report_health(reason)

    async def _first_complaint(self) -> tuple[str | None, str | None]:
        for folder, thread in self._threads.items():
            look = partial(thread.call_within, _DISK_SECONDS, str(folder), partial(_lack_of_disk, folder))
            try:
                if (complaint := await look()) and self._complaining != str(folder):
                    await self._disk.relieve(_DISK_SECONDS, is_urgent=True)
                    complaint = await look()
            except OSError as error:
                complaint = f"{error}."
            if complaint:
                return str(folder), complaint
        if check := self._setup.options().health_check:
            try:
                complaint = await _failure_of(
                    check.command, check.folder, self._setup.inheritance(None).variables()
                )
            except OSError as error:
                complaint = f"Its health check could not start: {error}."
            return complaint and check.command, complaint
        return None, None


def _lack_of_disk(folder: Path) -> str | None:
    match (disk := disk_of(folder)).lacks(SHORT):
        case "bytes":
            return f"The disk of {folder} has under {describe_memory(disk.least_free(SHORT).bytes)} free."
        case "inodes":
            return f"The disk of {folder} has run out of inodes."
    return None


async def _failure_of(command: str, folder: str, env: dict[str, str]) -> str | None:
    output = b""
    try:
        async with shell_command(
            command, _CHECK_SECONDS, cwd=folder, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
        ) as check:
            while check.stdout and (more := await check.stdout.read(1 << 16)):
                output = (output + more)[-_MOST_OUTPUT_BYTES:]
            code = await check.wait()
    except TimeoutError:
        return f"Its health check did not end in {_CHECK_SECONDS:g}s."
    said = error_line(output.decode(errors="replace"))
    return f"Its health check exited with {code}{f': {said}' if said else '.'}" if code else None
