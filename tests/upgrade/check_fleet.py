"""A busy fleet of a past release, upgraded in the documented order to one that places jobs differently."""

import asyncio
from collections import Counter

import pytest

from chaos.checker import broken_promises, read_ledgers
from chaos.cluster import CPUS, cluster_in, patiently
from chaos.trial import history_of, leftovers_in
from mulligan.client import Client, InputError, Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.revision import REVISION
from support.histories import revision_of_pool
from support.releases import changed_release, with_fields_of
from support.team import Team, eventually

pytestmark = pytest.mark.timeout(600)
CONFIG = """
    kind: RetryPolicy
    name: default
    retryLimit: 5
    learnMemory: true
    backoff: {initialDelay: 200ms}
    rules:
      - {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2}}}}
      - {action: Retry, onExitCodes: {values: [75]}}
    ---
    kind: RetryPolicy
    name: slow
    retryLimit: 1
    defaultAction: Retry
    backoff: {initialDelay: 1h, maxDelay: 1h}
    ---
    kind: RetryPolicy
    name: calm
    retryLimit: 5
    defaultAction: Retry
    backoff: {initialDelay: 200ms}
    cooldown: {afterFailures: 2, delay: 1h, expiresAfter: 2h}
"""


async def view_of(team):
    """What an upgrade must leave as it is."""
    nodes, sets, statistics = (
        await team.json("nodes"),
        await team.json("get", "jobsets"),
        await team.json("stats"),
    )
    return {
        "nodes": [
            (each["name"], each["state"], each["used"]["cpu"], each["used"]["memory"])
            for each in nodes["nodes"]
        ],
        "sets": [each for each in sets["jobSets"] if each["jobSetId"] != "tick"],
        "statistics": [
            each for each in statistics["templates"] if each["template"] not in ("tick", "meanwhile")
        ],
        "policies": [await team.json("get", "policies", name) for name in ("default", "slow", "calm")],
    }


async def view_like(before, team):
    return with_fields_of(before, await view_of(team))


async def successes_of(pool, template):
    return sum(each.successes for each in await pool.templates() if each.template == template)


def indices_of(array, count):
    return [names.index_id(array, index) for index in range(count)]


def most_cpu_at_once(records, cpu_of):
    changes = sorted(
        (node, moment, change * cpu_of[record.name])
        for record in records
        for attempt in record.attempts
        for node in [replica.node for replica in attempt.replicas or [attempt]]
        for moment, change in ((attempt.started_at, 1), (attempt.finished_at, -1))
    )
    used, most = Counter(), 0
    for node, _, change in changes:
        used[node] += change
        most = max(most, used[node])
    return most


async def test_nothing_is_lost_run_twice_or_double_booked_and_what_was_learned_is_kept(old_release, tmp_path):
    new_release = changed_release(tmp_path / "new-release")
    async with cluster_in(tmp_path, nodes="ab", workers=2, release=old_release) as cluster:
        team, temporal = Team(cluster, old_release), cluster.temporal
        client, pool = Client(temporal, pool="default"), PoolClient(temporal, "default")
        await patiently(pool.nodes, lambda nodes: len(nodes) == 2)
        await team.apply(CONFIG)
        taught = await team.submit("hungry", mebibytes=20, array=4, maxParallel=1)
        asleep = await team.submit("asleep", failures=1, retryPolicy="slow")
        cooling = await team.submit("cooling", failures=2, retryPolicy="calm")
        await team.run("wait", taught)
        await team.until(asleep, "Backoff", 1)
        await team.until(cooling, "Backoff", 2)
        running = [await team.submit("running", is_held=True, cpu=2) for _ in range(2)]
        gang = await team.submit("gang", is_held=True, failures=1, cpu=3, replicas=2)
        array = await team.submit("array", is_held=True, array=8, maxParallel=3)
        for job in [*running, gang, *indices_of(array, 3)]:
            await team.until(job, "Running", 1)
        waiting = [await team.submit("waiting", cpu=4) for _ in range(3)]
        await patiently(pool.queues, lambda queues: queues[0].waiting == 3)
        # Before the schedule, one of whose runs would otherwise be in the view.
        before, sleep = await view_of(team), await team.json("why", asleep)
        await team.submit("tick", cpu=0, schedule="@every 5s")
        assert [each["template"] for each in before["statistics"]] == ["asleep", "cooling", "hungry"]
        assert await revision_of_pool(temporal) < REVISION

        with pytest.raises(InputError, match="is run by an older release"):
            await client.submit(Job("true"))

        meanwhile = []
        for step in (["node-a"], ["node-b"], ["worker-1", "worker-2"]):
            await asyncio.gather(*(cluster.components[name].upgrade(new_release) for name in step))
            if "worker-1" in step:
                await eventually(lambda: revision_of_pool(temporal), REVISION)
                team.install(new_release)
            meanwhile.append(await team.submit("meanwhile", cpu=0, failures=1))
            await team.run("wait", meanwhile[-1])
        await eventually(lambda: successes_of(pool, "meanwhile"), 3)
        await eventually(lambda: view_like(before, team), before)
        assert with_fields_of(sleep, await team.json("why", asleep)) == sleep
        ticks = await successes_of(pool, "tick")
        await patiently(lambda: successes_of(pool, "tick"), lambda later: later > ticks)
        await team.run("delete", "schedule", "tick")

        team.gate.touch()
        await team.run("cooldown", "clear", "cooling")
        sized = await team.submit("hungry", mebibytes=20)
        await team.run("wait", *running, gang, array, *waiting, cooling, sized)
        await team.run("cancel", asleep)
        await team.until(asleep, "Cancelled", 1)
        await eventually(lambda: leftovers_in(cluster, pool), [])

        jobs = [
            *running,
            gang,
            *waiting,
            cooling,
            sized,
            *meanwhile,
            *indices_of(taught, 4),
            *indices_of(array, 8),
        ]
        histories, ledgers = {job: await history_of(client, job) for job in jobs}, read_ledgers(team.ledgers)
        assert broken_promises(jobs, {job: ledgers.pop(job) for job in jobs}, histories, []) == []
        assert [each.what for each in ledgers.pop(asleep)] == ["start", "failure"]
        assert {sum(each.what == "start" for each in tick) for tick in ledgers.values()} == {1}
        records = [each.record for each in histories.values()]
        assert "internal" not in {each.category for record in records for each in record.attempts}
        assert len(histories[sized].record.attempts) == 1
        cpu_of = Counter(running=2, gang=3, array=1, waiting=4, hungry=1, cooling=1)
        assert most_cpu_at_once(records, cpu_of) <= CPUS
