"""Temporal's database goes back to a backup while the worker and the node run on."""

import signal
import sqlite3
from contextlib import closing

import pytest

from chaos.checker import read_ledgers
from chaos.cluster import cluster_in, patiently
from chaos.trial import leftovers_in
from mulligan.client.internal.pool.client import PoolClient
from support.team import Team, eventually

pytestmark = pytest.mark.timeout(600)


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


async def test_the_pool_works_after_a_restore_and_after_the_next_restart(tmp_path):
    database, backup = tmp_path / "temporal.db", tmp_path / "backup.db"
    async with cluster_in(tmp_path, nodes="a", workers=1) as cluster:
        team, pool = Team(cluster), PoolClient(cluster.temporal, "default")
        server, worker = cluster.components["server"], cluster.components["worker-1"]
        await patiently(pool.nodes, bool)
        await team.run("wait", await team.submit("learned"))
        running = await team.submit("running", is_held=True)
        await team.until(running, "Running", 1)
        first = await team.submit("first", cpu=7, is_held=True)
        await team.until(first, "Running", 1)
        ahead = await team.submit("ahead", cpu=2, is_held=True)
        await patiently(pool.queues, lambda queues: queues[0].waiting)
        copy_database(database, backup)
        await team.run("cancel", first)
        await team.until(ahead, "Running", 1)
        await team.run("wait", await team.submit("forgotten", array=5))
        unknown = await team.submit("unknown", is_held=True)
        await team.until(unknown, "Running", 1)

        server.close()
        copy_database(backup, database)
        server.is_held = False
        await patiently(pool.nodes, bool)
        await team.run("wait", await team.submit("after", array=5))
        worker.signal(signal.SIGKILL)
        await team.run("wait", await team.submit("after", array=5))
        await eventually(lambda: count_of(cluster.supervisors()), 2)

        team.gate.touch()
        await team.until(running, "Succeeded", 1)
        await team.run("wait", ahead)
        await eventually(lambda: leftovers_in(cluster, pool), [])
        ledgers = read_ledgers(team.ledgers)
        assert [[each.what for each in ledgers[job]] for job in (running, unknown)] == [
            ["start", "success"],
            ["start"],
        ]
        statistics = {each.template: each.successes for each in await pool.templates()}
        assert statistics.items() >= {"learned": 1, "running": 1, "after": 10}.items()


async def test_a_job_that_began_after_the_backup_runs_again_once_its_node_has_stopped_it(tmp_path):
    database, backup = tmp_path / "temporal.db", tmp_path / "backup.db"
    async with cluster_in(tmp_path, nodes="a", workers=1) as cluster:
        team, pool = Team(cluster), PoolClient(cluster.temporal, "default")
        await patiently(pool.nodes, bool)
        await team.run("cordon", "a")
        job = await team.submit("later", is_held=True)
        await patiently(pool.queues, lambda queues: queues and queues[0].waiting)
        copy_database(database, backup)
        await team.run("uncordon", "a")
        await eventually(lambda: count_of(cluster.supervisors()), 1)

        (server := cluster.components["server"]).close()
        copy_database(backup, database)
        cluster.components["worker-1"].signal(signal.SIGKILL)
        server.is_held = False
        await eventually(lambda: count_of(cluster.supervisors()), 0)
        team.gate.touch()
        await team.run("uncordon", "a")
        await team.run("wait", job)


async def count_of(things):
    return len(things)
