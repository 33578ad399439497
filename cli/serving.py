"""The commands that run until they are stopped: `up`, `worker` and `node`."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mulligan.activities.inheritance import Inheritance, wants_watchdog
from mulligan.activities.node_dirs import mulligan_home
from mulligan.cli import inputs
from mulligan.cli.configuring import apply_and_tell
from mulligan.cli.session import pool_named
from mulligan.cli.terminal import print_json, say, tell, warn
from mulligan.client._connect import (
    address_of,
    configured_server,
    connect_to,
    plain_errors,
    register_attributes,
)
from mulligan.client._pool import PoolClient
from mulligan.engine.errors import InputError
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import describe_amounts
from mulligan.engine.words import count
from mulligan.worker.agent import AgentOptions, serving
from mulligan.worker.control import control_workers, running
from mulligan.worker.embedded.guest import Request, staying
from mulligan.worker.machine import cgroup_parent, with_machine_defaults
from mulligan.worker.observing import Observing, observe

_PATIENCE = 5.0


async def up(files: list[str], pool: str, observing: Observing, *, as_json: bool) -> None:
    bundle = inputs.read(files, config=True, nodes=True)
    if server := configured_server():
        warn(
            f"other commands will use {server['target_host']}, "
            "not this stack, until you unset TEMPORAL_ADDRESS."
        )
    request = Request(
        command="up",
        pool=pool,
        nodes=tuple(bundle.nodes),
        inheritance=Inheritance.of_this_process(),
        observing=observing,
    )
    async with staying(mulligan_home(), request, tell) as guest:
        stack = guest.stack
        if observing.metrics and observing.metrics != stack.metrics:
            raise InputError("--metrics: the stack was started without that. Stop its other commands first.")
        client = PoolClient(await connect_to({"target_host": stack.address}), pool)
        with plain_errors(client.client):
            inputs.check_config(bundle, await client.config())
            await apply_and_tell(client, bundle)
            nodes = [node.name for node in await client.nodes()]
        if as_json:
            print_json({"address": stack.address, "ui": stack.ui, "pool": pool, "nodes": nodes})
        else:
            say(
                f"Temporal  {stack.address}\nUI        {stack.ui}\nPool "
                f"     {pool}\nNodes     {', '.join(nodes)}"
            )
        tell("Ready. Press Ctrl-C to stop.")
        await guest.watch_stack()


def _start_observing(how: Observing) -> Callable[[str], None]:
    """Returns how to tell the operator, which in a log of JSON is as JSON."""
    observe(how)
    announcer = logging.getLogger("mulligan.announce")
    announcer.setLevel(logging.INFO)
    return announcer.info if how.log_format == "json" else tell


async def worker(pool: str, observing: Observing) -> None:
    tell = _start_observing(observing)
    async with pool_named(pool) as client:
        await register_attributes(client.client)
        async with running(control_workers(client.client, pool)):
            tell(f"Ready. The control worker serves pool {pool} at {address_of(client.client)}.")
            await asyncio.Event().wait()


async def node(
    spec: NodeSpec,
    pool: str,
    shared_dir: Path | None,
    log_limit: int,
    address: str | None,
    observing: Observing,
) -> None:
    tell = _start_observing(observing)
    if shared_dir and not shared_dir.is_dir():
        raise InputError(f"--shared-dir: {shared_dir} is not a folder. Mount or make it first.")
    own = Inheritance.of_this_process()
    options = AgentOptions(
        pool=pool,
        spec=with_machine_defaults(spec),
        home=mulligan_home(),
        cgroup_parent=None if wants_watchdog(own.env) else cgroup_parent(),
        inheritance=lambda _: own,
        address=address or socket.gethostname(),
        shared_dir=shared_dir and shared_dir.absolute(),
        log_limit=log_limit,
    )
    async with pool_named(pool) as client, serving(client.client, options) as agent:
        stay = asyncio.create_task(agent.presence.stay())
        hint = f"Waiting for a control worker. Start one with `mulligan worker --pool {pool}`."
        reminder = asyncio.get_running_loop().call_later(_PATIENCE, tell, hint)
        try:
            await agent.presence.until_joined(stay)
            reminder.cancel()
            enforcer = "cgroups" if options.cgroup_parent else "the watchdog"
            tell(
                f"Ready. Node {spec.name} offers {describe_amounts(options.spec.resources)} "
                f"to pool {pool}, limited by {enforcer}."
            )
            await asyncio.shield(stay)
        finally:
            reminder.cancel()
            agent.presence.leave()
            with suppress(TimeoutError):
                await asyncio.wait_for(stay, _PATIENCE)
            if left := len(agent.attempts.running):
                tell(
                    f"Leaving {count(left, 'attempt')} running. "
                    "Start the agent again within nodeLostAfter to keep them."
                )
