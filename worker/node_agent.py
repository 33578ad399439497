"""The node agent: it keeps a node in its pool, and runs the attempts that are granted to it."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.checkup import CheckupActivities
from mulligan.activities.node.cleanup import keep_cleaning
from mulligan.activities.node.disk import measured_disk
from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.inside import InsideActivities
from mulligan.activities.node.logs import LogActivities
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.process.runner import ProcessRunner
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.drafts import sync_with_folders
from mulligan.activities.tasks import logging_failures, restart_on_failure
from mulligan.activities.threads import DaemonThreads
from mulligan.client.internal.pool.stack_files import try_lock
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.model import build_models
from mulligan.engine.spec.quantities import DISK
from mulligan.worker.client_settings import write_client_settings
from mulligan.worker.control_worker import build_id, running
from mulligan.worker.health import HealthMonitor
from mulligan.worker.membership import MachineMembership, check_name

_MOST_CALLS = 10_000

_SHARED_DIR_SECONDS = 3.0


@dataclass(frozen=True)
class Agent:
    membership: MachineMembership
    attempts: AttemptActivities


@contextmanager
def claiming(root: Path, what: str) -> Iterator[str]:
    """Lock an agent's folder, and yield its identity. That goes with the folder, where the attempts are."""
    if (lock := try_lock(root / "lock")) is None:
        raise InputError(
            f"{what} already has an agent on this machine. Choose another name, or stop that agent."
        )
    with os.fdopen(lock):
        if not read_json(path := root / "agent.json"):
            write_json(path, os.urandom(8).hex())
            # With a new identity after a power cut, the agent would find its own name taken.
            sync_with_folders(path)
        yield str(read_json(path))


@asynccontextmanager
async def node_agent(client: Client, setup: NodeSetup) -> AsyncIterator[Agent]:
    """Run this machine's attempts, as processes. Leaving stops none: the next agent attaches to them."""
    _make_root(setup)
    # A pilot offers what its group says.
    if not (setup.is_pilot or DISK in setup.spec.resources):
        room = await asyncio.to_thread(measured_disk, setup.dirs)
        setup = replace(setup, spec=setup.spec.with_measured_disk(room))
    with (
        claiming(setup.dirs.root, f"node {setup.spec.name}") as identity,
        closing(ProcessRunner(client, setup)) as runner,
    ):
        await check_name(client, setup.pool, setup.spec.name, identity)
        membership = MachineMembership(client, setup.pool, setup.spec, setup.address, identity)
        attempts = AttemptActivities(client, setup, identity, runner, membership.on_lease)
        await attempts.recover()
        health = HealthMonitor(setup, membership, runner.disk)
        # This comes first, since it makes room on a full disk.
        await health.check()
        write_client_settings(client, setup)
        worker = call_worker(
            client,
            names.node_task_queue(setup.pool, setup.spec.name),
            [
                attempts.run,
                attempts.stop,
                attempts.set_time_limit,
                attempts.check_pack,
                membership.keep_alive,
                LogActivities(setup).read,
                InsideActivities(setup).look,
                CheckupActivities(setup).check,
            ],
        )
        async with running(
            [worker],
            restart_on_failure("Stopping orphaned attempts", attempts.stop_orphans),
            restart_on_failure("Reporting memory", attempts.room.keep_reporting),
            restart_on_failure("Cleaning up", lambda: keep_cleaning(client, setup)),
            restart_on_failure("Checking its health", health.keep_checking),
            restart_on_failure("Making room on its disk", health.keep_relieving_disk),
        ):
            with closing(attempts):
                yield Agent(membership, attempts)


def call_worker(client: Client, task_queue: str, calls: Sequence[Callable[..., Any]]) -> Worker:
    build_models()
    return Worker(
        client,
        build_id=build_id(),
        task_queue=task_queue,
        activities=calls,
        max_concurrent_activities=_MOST_CALLS,
        graceful_shutdown_timeout=timedelta(seconds=1),
    )


def _make_root(setup: NodeSetup) -> None:
    """Make the node's folder. Another user's jobs may pass through to their own, and read nothing else."""
    root, is_shared = setup.dirs.root, setup.has_other_users
    if is_shared:
        os.umask(0o066)
    root.mkdir(parents=True, exist_ok=True)
    if is_shared and not root.stat().st_mode & stat.S_IXOTH:
        # Until now the root's own mode was all that kept these private.
        for path in (*root.glob("*"), *root.glob("jobs/*/*")):
            path.chmod(0o711 if path.name == "jobs" else path.stat().st_mode & 0o700)
    if is_shared:
        for folder in root.parents[:2]:
            folder.chmod(folder.stat().st_mode | stat.S_IXGRP | stat.S_IXOTH)
    root.chmod(0o711 if is_shared else 0o700)
    _check_reachable(setup.dirs.root, setup.user)


async def check_shared_dir(folder: Path, user: JobUser | None) -> str | None:
    """Check the shared folder, and return what keeps people's jobs from it, if anything does.

    If it hangs, go on, so that the agent reaches its running attempts.
    """

    def check() -> str | None:
        if not folder.is_dir():
            raise InputError(f"--shared-dir: {folder} is not a folder. Mount or make it first.")
        _check_reachable(folder, user)
        return obstacle_to_people(folder)

    with logging_failures("Starting without a check", TimeoutError):
        return await DaemonThreads(1).call_within(_SHARED_DIR_SECONDS, f"--shared-dir {folder}", check)
    return None


def obstacle_to_people(folder: Path) -> str | None:
    """Say why an agent whose jobs have their places in this folder cannot run each as its person."""
    if os.geteuid() or sys.platform != "linux":
        return "only root on Linux can take their accounts"
    passable = stat.S_IXGRP | stat.S_IXOTH
    for each in (*reversed((real := folder.resolve()).parents), real):
        if each.exists() and each.stat().st_mode & passable != passable:
            return (
                f"they cannot pass through {each} to their folders. Choose a place such as /var/lib/mulligan"
            )
    return None


def check_secrets_are_private(options: NodeOptions) -> None:
    """Refuse a secret that people's jobs could read from its file."""
    for name, secret in options.secrets.items():
        if options.people_file and secret.file:
            file = Path(secret.file).resolve()
            if file.stat().st_mode & stat.S_IROTH and not obstacle_to_people(file.parent):
                raise InputError(
                    f"--secret {name}: every person's job could read {file}. Run `chmod 600` on it."
                )


def _check_reachable(folder: Path, user: JobUser | None) -> None:
    if user and not user.can_enter(folder):
        raise InputError(
            f"--run-as: {user.account.pw_name} cannot reach {folder}, where jobs have their folders. "
            "Choose a place such as /var/lib/mulligan."
        )
