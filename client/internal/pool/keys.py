"""Chooses the key with which a client signs and seals."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.node.dirs import mulligan_home
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import address_of, configured_server
from mulligan.client.internal.pool.key_files import (
    FLEET_KEY,
    fleet_key_file,
    read_key_file,
    stack_key_file,
    write_key_file,
)
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine import names
from mulligan.engine.attempt.keys import PEOPLE_LABEL, PersonKey, PoolKey
from mulligan.engine.attempt.node_queries import NodeFacts, NodeQuery
from mulligan.engine.errors import UnavailableError

_NODES_ASKED = 3


class ClientKey(NamedTuple):
    key: PoolKey
    file: Path
    # False for the embedded stack's key on a fleet, whose nodes may have a copy of it, or no key at all.
    is_the_pools: bool = True

    @property
    def account(self) -> str | None:
        return self.key.account if isinstance(self.key, PersonKey) else None


def key_at(address: str) -> ClientKey | None:
    """Return this user's key for a server, if they have one."""
    stack = StackFiles(mulligan_home())
    if stack.is_at(address):
        return ClientKey(read_key_file(file := stack_key_file(stack)).key, file)
    if fleets := fleet_key_file():
        found = read_key_file(fleets)
        is_for_another = fleets == stack.home / FLEET_KEY and found.server and found.server.address != address
        if not is_for_another:
            return ClientKey(found.key, fleets)
    if os.access(stack.key, os.R_OK):
        return ClientKey(read_key_file(stack.key).key, stack.key, is_the_pools=False)
    return None


def account_on(pool: PoolClient) -> str | None:
    """Return this user's account if they use the pool with a key of their own."""
    found = key_at(address_of(pool.client))
    return found.account if found else None


def seals_variables() -> bool:
    """Whether jobs that go to the configured server, or else the embedded stack, have their `env` sealed."""
    if not (server := configured_server()):
        return True
    return bool((found := key_at(server["target_host"])) and found.is_the_pools)


async def key_for(pool: PoolClient) -> ClientKey | None:
    """Return this user's key for a pool. A person's learns the nodes' key at its first use, and keeps it."""
    found = key_at(address_of(pool.client))
    if not (found and isinstance(found.key, PersonKey) and not found.key.nodes_key):
        return found
    nodes_key = await ask_for_nodes_key(pool)
    # The file may be on a mount that cannot be written.
    with suppress(OSError):
        write_key_file(found.file, read_key_file(found.file).but(nodes_key=nodes_key))
    return found._replace(key=replace(found.key, nodes_key=nodes_key))


async def ask_for_nodes_key(pool: PoolClient) -> str:
    nodes = [each.name for each in await pool.nodes() if each.state != "Away" and PEOPLE_LABEL in each.labels]
    for node in nodes[:_NODES_ASKED]:
        facts = await pool.ask_node(names.CHECKUP_WORKFLOW, NodeQuery(pool=pool.name, node=node), NodeFacts)
        if facts and facts.nodes_key:
            return facts.nodes_key
    raise UnavailableError(
        f"no node of pool {pool.name} that runs people's jobs answers. Its operator can start one as root, "
        "with the shared key and MULLIGAN_HOME=/var/lib/mulligan."
    )
