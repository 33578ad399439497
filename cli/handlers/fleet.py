"""The commands about the pool itself: its nodes, rounds, job sets, queues and schedules."""

import asyncio

from mulligan.cli.render.terminal import print_json, print_table, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal import schedules
from mulligan.engine.model import timestamp
from mulligan.engine.pool.status import in_use, shown
from mulligan.engine.spec.quantities import CPU, MEMORY
from mulligan.engine.words import count


def _priority(value: float | None) -> str | None:
    return None if value is None else f"{value:g}"


async def nodes(pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = await client.nodes()
    if as_json:
        print_json({"nodes": found})
        return
    print_table(
        ["NAME", "STATE", "JOBS", "CPU", "MEMORY", "OTHER", "LABELS", "TAINTS", "REASON"],
        (
            [
                node.name,
                node.state,
                node.jobs,
                in_use(node, CPU),
                in_use(node, MEMORY),
                ",".join(
                    f"{each}={in_use(node, each)}" for each in node.resources if each not in (CPU, MEMORY)
                ),
                ",".join(f"{key}={value}" for key, value in node.labels.items()),
                ",".join(
                    f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in node.taints
                ),
                f"Until {timestamp(node.quarantined_until)}: {node.reason}"
                if node.quarantined_until
                else node.reason,
            ]
            for node in found
        ),
    )


async def rounds(limit: int, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = await client.rounds(limit)
    if as_json:
        print_json({"rounds": found})
        return
    print_table(
        ["ID", "FAILURES", "PROBE CALLS", "PROBED SHAPES", "UNPLACED SHAPES", "DECISIONS"],
        (
            [
                each.id,
                each.failures,
                each.probe_calls,
                each.probed_shapes,
                each.unplaced_shapes,
                ",".join(f"{name}={number}" for name, number in each.decisions.items()),
            ]
            for each in found
        ),
    )


async def job_sets(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await client.job_sets() if name in (None, each.job_set_id)]
    if as_json:
        print_json({"jobSets": found})
        return
    print_table(
        ["QUEUE", "SET", "WAITING", "RUNNING", "TOP PRIORITY", "BACKOFF DEADLINE"],
        (
            [
                each.queue,
                each.job_set_id,
                each.waiting,
                each.running,
                _priority(each.top_priority),
                each.backoff_deadline and timestamp(each.backoff_deadline),
            ]
            for each in found
        ),
    )


async def usage(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await client.queues() if name in (None, each.name)]
    if as_json:
        print_json({"usage": found})
        return
    print_table(
        ["QUEUE", "WAITING", "RUNNING", "SHARE", "TOP PRIORITY", "IN USE"],
        (
            [
                each.name,
                each.waiting,
                each.running,
                f"{each.dominant_share:.0%}",
                _priority(each.top_priority),
                ",".join(f"{resource}={shown(resource, used)}" for resource, used in each.used.items()),
            ]
            for each in found
        ),
    )


async def list_schedules(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await schedules.listings(client.client, pool) if name in (None, each.name)]
    if as_json:
        print_json({"schedules": found})
        return
    print_table(
        ["NAME", "SCHEDULE", "QUEUE", "SET", "NEXT RUN", "LAST JOB"],
        (
            [
                each.name,
                each.schedule,
                each.queue,
                each.job_set_id,
                "paused" if each.paused else each.next_run_at and timestamp(each.next_run_at),
                each.last_job_id,
            ]
            for each in found
        ),
    )


async def cordon(names: list[str], pool: str, *, cordoned: bool) -> None:
    async with pool_named(pool) as client:
        await client.cordon(names, cordoned=cordoned)
    say("\n".join(f"{name} {'cordoned' if cordoned else 'uncordoned'}" for name in names))


async def drain(names: list[str], pool: str) -> None:
    async with pool_named(pool) as client:
        await client.drain(names)
        told = False
        while left := sum(node.jobs for node in await client.nodes() if node.name in names):
            if not told:
                tell(f"Waiting for {count(left, 'job')} to stop.")
            told = True
            await asyncio.sleep(0.5)
    say("\n".join(f"{name} drained" for name in names))
