"""Past a limit of the pool, the one thing that is too much is refused."""

import asyncio

from chaos.cluster import patiently
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.engine.pool import node_registry
from mulligan.worker.control_worker import control_workers, running
from support.program import shared_key


async def test_a_node_too_many_exits_with_the_reason_and_the_others_stay(mulligan, bare_address, monkeypatch):
    monkeypatch.setattr(node_registry, "MOST_NODES", 1)
    mulligan.env |= {"TEMPORAL_ADDRESS": bare_address, **shared_key(mulligan.folder)}
    await register_attributes(client := await connect_to({"target_host": bare_address}))
    pool = PoolClient(client, "default")
    async with running(control_workers(client, "default")):
        first = mulligan.start("node", "--name", "a")
        await patiently(pool.nodes, bool)
        second = await asyncio.to_thread(mulligan, "node", "--name", "b", status=2)
        assert "pool default refused node b: a pool holds 10,000 nodes" in second.stderr
        assert [(each.name, each.state) for each in await pool.nodes()] == [("a", "Ready")]
        first.terminate()
        assert await asyncio.to_thread(first.wait) == 0
