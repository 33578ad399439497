"""The node agent: it keeps a node in its pool, and runs the attempts that are granted to it."""

import os
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Worker

from mulligan.activities.attempt_dir import read_json, write_json
from mulligan.activities.attempts import AttemptActivities
from mulligan.activities.logs import LogActivities
from mulligan.activities.node_dirs import NodeDirs
from mulligan.activities.node_setup import NodeSetup
from mulligan.activities.supervision import Nursery
from mulligan.activities.sweeping import keep_sweeping
from mulligan.client._stack import try_lock
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.worker.control import running
from mulligan.worker.presence import Presence

_MOST_CALLS = 10_000


@dataclass(frozen=True)
class Agent:
    presence: Presence
    attempts: AttemptActivities


@asynccontextmanager
async def serving(client: Client, setup: NodeSetup) -> AsyncIterator[Agent]:
    """Takes calls for the node. Leaving this stops no attempt: the next agent attaches to them."""
    name, dirs = setup.spec.name, setup.dirs
    _make_root(setup)
    if (lock := try_lock(dirs.root / "lock")) is None:
        raise InputError(
            f"node {name} already has an agent on this machine. Choose another name, or stop that agent."
        )
    with os.fdopen(lock), closing(Nursery(dirs.root)) as nursery:
        agent = _identity(dirs)
        presence = Presence(client, setup.pool, setup.spec, setup.address, agent)
        attempts = AttemptActivities(client, setup, agent, nursery, presence.hear_lease)
        await presence.check_name()
        await attempts.recover()
        worker = Worker(
            client,
            task_queue=names.node_task_queue(setup.pool, name),
            activities=[attempts.run, attempts.stop, presence.keep_alive, LogActivities(setup).read],
            max_concurrent_activities=_MOST_CALLS,
            graceful_shutdown_timeout=timedelta(seconds=1),
        )
        async with running([worker], attempts.stop_orphans(), keep_sweeping(client, setup)):
            with closing(attempts):
                yield Agent(presence, attempts)


def _make_root(setup: NodeSetup) -> None:
    """Jobs of another user may pass through our folders to their own, and read nothing on the way."""
    if setup.user:
        os.umask(0o066)
    setup.dirs.root.mkdir(parents=True, exist_ok=True)
    if setup.user and not setup.dirs.root.stat().st_mode & stat.S_IXOTH:
        # Until now the root's own mode was all that kept these private.
        for path in (*setup.dirs.root.glob("*"), *setup.dirs.root.glob("jobs/*/*")):
            path.chmod(0o711 if path.name == "jobs" else path.stat().st_mode & 0o700)
    setup.dirs.root.chmod(0o711 if setup.user else 0o700)
    for folder in (setup.dirs.root, setup.dirs.shared and setup.dirs.shared.parent):
        if setup.user and folder and not setup.user.can_enter(folder):
            raise InputError(
                f"--run-as: {setup.user.account.pw_name} cannot reach {folder}, "
                "where jobs have their folders. "
                "Choose a place such as /var/lib/mulligan."
            )


def _identity(dirs: NodeDirs) -> str:
    """It goes with the folder, which is where the attempts are."""
    path = dirs.root / "agent.json"
    if not read_json(path):
        write_json(path, os.urandom(8).hex())
    return str(read_json(path))
