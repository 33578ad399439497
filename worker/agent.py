"""The node agent: it keeps a node in its pool, and runs the attempts that are granted to it."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from mulligan.activities.attempt_dir import read_json, write_json
from mulligan.activities.attempts import AttemptActivities, NodeSetup
from mulligan.activities.inheritance import Inheritance
from mulligan.activities.log_files import DEFAULT_LOG_LIMIT
from mulligan.activities.logs import LogActivities
from mulligan.activities.node_dirs import NodeDirs
from mulligan.activities.supervision import Nursery
from mulligan.client._stack import try_lock
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.spec.node import NodeSpec
from mulligan.worker.control import running
from mulligan.worker.presence import Presence

_MOST_CALLS = 10_000


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    pool: str
    spec: NodeSpec
    home: Path
    cgroup_parent: str | None
    inheritance: Callable[[str | None], Inheritance]
    address: str = field(default_factory=socket.gethostname)
    shared_dir: Path | None = None
    log_limit: int = DEFAULT_LOG_LIMIT


@dataclass(frozen=True)
class Agent:
    presence: Presence
    attempts: AttemptActivities


@asynccontextmanager
async def serving(client: Client, options: AgentOptions) -> AsyncIterator[Agent]:
    """Takes calls for the node. Leaving this stops no attempt: the next agent attaches to them."""
    name = options.spec.name
    dirs = NodeDirs.of(options.home, options.pool, name, options.shared_dir)
    dirs.root.mkdir(parents=True, exist_ok=True)
    dirs.root.chmod(0o700)
    if (lock := try_lock(dirs.root / "lock")) is None:
        raise InputError(
            f"node {name} already has an agent on this machine. Choose another name, or stop that agent."
        )
    nursery = Nursery(dirs.root)
    try:
        agent = _identity(dirs)
        presence = Presence(client, options.pool, options.spec, options.address, agent)
        setup = NodeSetup(
            options.pool,
            options.spec,
            agent,
            dirs,
            nursery,
            options.cgroup_parent,
            options.log_limit,
            options.inheritance,
            presence.hear_lease,
        )
        attempts = AttemptActivities(client, setup)
        await presence.check_name()
        await attempts.recover()
        worker = Worker(
            client,
            task_queue=names.node_task_queue(options.pool, name),
            activities=[attempts.run, attempts.stop, presence.keep_alive, LogActivities(dirs).read],
            max_concurrent_activities=_MOST_CALLS,
            graceful_shutdown_timeout=timedelta(seconds=1),
        )
        async with running([worker]):
            orphans = asyncio.create_task(attempts.stop_orphans())
            try:
                yield Agent(presence, attempts)
            finally:
                orphans.cancel()
    finally:
        nursery.close()
        os.close(lock)


def _identity(dirs: NodeDirs) -> str:
    """It goes with the folder, which is where the attempts are."""
    path = dirs.root / "agent.json"
    if not read_json(path):
        write_json(path, os.urandom(8).hex())
    return str(read_json(path))
