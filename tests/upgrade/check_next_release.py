"""This release beside a later one, which has the next revision and takes `keepRunningOffline` for a new field."""

import asyncio

import pytest

from chaos.cluster import cluster_in, patiently
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.spec.later_fields import known_levels
from support.histories import revision_of_pool
from support.releases import changed_release
from support.team import Team, eventually

pytestmark = pytest.mark.timeout(600)
NEXT_LEVEL = max(known_levels()) + 1


async def test_a_job_with_a_new_field_waits_for_a_worker_and_a_node_that_know_it(tmp_path):
    later = changed_release(
        tmp_path / "later", revision=REVISION + 1, later_fields={"keepRunningOffline": NEXT_LEVEL}
    )
    async with cluster_in(tmp_path, nodes="ab", workers=2) as cluster:
        team, pool = Team(cluster, later), PoolClient(cluster.temporal, "default")
        await patiently(pool.nodes, lambda nodes: len(nodes) == 2)
        await team.run("wait", await team.submit("plain"))
        job = await team.submit("modern", keepRunningOffline=True)
        assert "No control worker knows all of its fields" in await team.run("why", job)

        await cluster.components["worker-1"].upgrade(later)
        await eventually(lambda: revision_of_pool(cluster.temporal), REVISION + 1)
        unknown = "the field keepRunningOffline"
        assert unknown in await patiently(lambda: team.run("why", job), lambda why: unknown in why)
        await team.run("wait", await team.submit("plain"))

        await cluster.components["node-b"].upgrade(later)
        await team.run("wait", job)
        assert [each["node"] for each in (await team.json("show", job))["attempts"]] == ["b"]
        await eventually(lambda: successes_of(pool), {"plain": 2, "modern": 1})
        said = await asyncio.to_thread(cluster.components["worker-2"].output.read_text)
        assert "is of a newer revision" in said and "Replacing it" not in said


async def successes_of(pool):
    return {each.template: each.successes for each in await pool.templates()}
