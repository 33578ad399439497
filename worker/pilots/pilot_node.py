"""The node inside a pilot: it is set up from its ticket, and leaves by itself if nobody else ends it."""

import asyncio
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.cleanup import remove_folder
from mulligan.activities.node.dirs import NodeDirs, mulligan_home
from mulligan.activities.node.process.environment import InheritedEnvironment, wants_watchdog
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trust import Trust
from mulligan.activities.threads import DaemonThreads
from mulligan.adapters.slurm.shims import REAL_ONLY_VARIABLE
from mulligan.client.internal.pool.connection import first_that_answers
from mulligan.client.internal.pool.key_files import ACCESS_VARIABLE, KEY_VARIABLE, write_key_file
from mulligan.engine.errors import UnavailableError
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.node import GROUP_LABEL
from mulligan.engine.spec.quantities import GPU
from mulligan.worker.host import cgroup_parent, lifetime_of, visible_gpus, with_machine_defaults
from mulligan.worker.node_agent import Agent
from mulligan.worker.pilots.pilot_files import PilotFiles
from mulligan.worker.pilots.ticket import Ticket

# A job that saw these would take the whole pilot for its own, as MPI's launchers and PyTorch Lightning do.
_OF_THE_PILOT = re.compile(rf"SLURMD?_(?!CONF|JWT$).*|{REAL_ONLY_VARIABLE}|ENVIRONMENT")
_LOOK_INTERVAL = 10.0
_IDLE_WITHOUT_TEMPORAL = 30.0
# The pool lets an idle pilot go well before this, if it has a control worker.
_LONGEST_IDLE = 900.0


@contextmanager
def pilot_setup(ticket: Ticket) -> Iterator[NodeSetup]:
    """Set this process up as the pilot. The files that its supervisors poll stay off the shared disk."""
    is_in_slurm, spec = ticket.shared_home is not None, ticket.spec
    if (visible := visible_gpus()) is not None and is_in_slurm and GPU in spec.resources:
        spec = spec.but(resources=spec.resources | {GPU: min(spec.resources[GPU], visible)})
    spec = with_machine_defaults(spec).but(resources=spec.resources)
    if ticket.walltime:
        # A prolog may have used some of the time. Slurm says so from version 23.02.
        told = os.environ.get("SLURM_JOB_START_TIME", "") if is_in_slurm else ""
        began = int(told) if told.isdecimal() else psutil.Process().create_time()
        spec = spec.but(lifetime=lifetime_of(ticket.walltime, began).but(is_longest=ticket.is_longest))
    slurm_job = os.environ.get("SLURM_JOB_ID") if is_in_slurm else None
    for name in filter(_OF_THE_PILOT.fullmatch, list(os.environ)):
        del os.environ[name]
    own = InheritedEnvironment.of_this_process()
    home = Path(ticket.shared_home or mulligan_home())
    root = (
        Path(tempfile.mkdtemp(prefix="mulligan-"))
        if is_in_slurm
        else NodeDirs.of(home, ticket.pool, spec.name).root
    )
    dirs, files = NodeDirs.of_pilot(home, ticket.pool, root), _shared_files(ticket)
    try:
        for folder in (dirs.root, dirs.shared):
            assert folder
            folder.mkdir(0o700, parents=True, exist_ok=True)
        # In Slurm it goes beside the ticket, which is removed however the pilot ends.
        _take_way_in(ticket, (files.ticket(spec.name).parent if files else root) / "key")
        key = ticket.way_in.key and ticket.way_in.key.key
        yield NodeSetup(
            pool=ticket.pool,
            spec=spec,
            address=socket.gethostname(),
            dirs=dirs,
            # Slurm could not clear its own cgroup if we were killed with some of ours beneath it.
            cgroup_parent=None if is_in_slurm or wants_watchdog(own.env) else cgroup_parent(),
            trust=Trust(key if isinstance(key, bytes) else None),
            options=lambda: ticket.options,
            inheritance=lambda _: own,
            is_pilot=True,
            slurm_job=slurm_job,
        )
    finally:
        remove_folder(root)
        if files:
            with suppress(OSError):
                files.farewell(spec.name).touch()


def _shared_files(ticket: Ticket) -> PilotFiles | None:
    """Return the files of the pilot's group, if it is Slurm's and so sees them."""
    if ticket.shared_home is None:
        return None
    return PilotFiles(Path(ticket.shared_home), ticket.pool, ticket.spec.labels[GROUP_LABEL])


def _take_way_in(ticket: Ticket, key_file: Path) -> None:
    way_in = ticket.way_in
    if not (address := first_that_answers(way_in.addresses)):
        raise UnavailableError(
            f"{socket.gethostname()} cannot reach the pool at {', '.join(way_in.addresses)}. "
            "If a firewall is in between, give `up` an open address with --listen."
        )
    for name in (ACCESS_VARIABLE, KEY_VARIABLE):
        os.environ.pop(name, None)
    os.environ.update(way_in.variables, TEMPORAL_ADDRESS=address)
    if key := way_in.key:
        write_key_file(key_file, key.but(server=key.server and key.server.but(address=address)))
        os.environ[ACCESS_VARIABLE if key.server else KEY_VARIABLE] = str(key_file)


async def until_abandoned(client: Client, agent: Agent, ticket: Ticket) -> str:
    """Wait until the pilot would only burn its allocation, and return why."""
    heard_at = busy_at = time.monotonic()
    files, thread = _shared_files(ticket), DaemonThreads(1)
    while True:
        await asyncio.sleep(_LOOK_INTERVAL)
        if files and await _is_withdrawn(files.ticket(ticket.spec.name), thread):
            return "Its group has given it up."
        with suppress(RPCError):
            await client.service_client.check_health(timeout=timedelta(seconds=_LOOK_INTERVAL))
            heard_at = time.monotonic()
        now, is_idle = time.monotonic(), agent.attempts.is_idle
        busy_at = max(agent.attempts.last_call_at, busy_at if is_idle else now)
        # By then its attempts are paused, and unless Temporal itself is down, given up.
        if now - heard_at >= (
            patience := _IDLE_WITHOUT_TEMPORAL if is_idle else agent.membership.node_lost_after
        ):
            return f"Temporal has not answered for {format_duration(patience)}."
        if now - busy_at >= (patience := (ticket.idle_after or 0) + _LONGEST_IDLE):
            return f"It has had no job for {format_duration(patience)}."


async def _is_withdrawn(ticket: Path, thread: DaemonThreads) -> bool:
    """Whether the ticket is gone. Slurm's own signal does not come where its daemon has died."""
    with suppress(OSError):
        return not await thread.call_within(_LOOK_INTERVAL, str(ticket), ticket.exists)
    return False
