"""Work on a server with default settings and two control workers, as a fleet has them."""

import asyncio
import statistics
from dataclasses import replace

import peers
import rigs
from rigs import TRUE, timed

from mulligan.client.internal.pool.client import PoolClient

SET_SIZE = 3_000
TINY_JOB_INTERVAL = 3
HELD = replace(TRUE, cpu=1, queue="bulk")


def fleet(workers=2):
    return rigs.mulligan(workers=workers, tuned=False)


async def in_turn(**contenders):
    """The median of each one's seconds, each time on a new server."""
    runs = [{name: await run() for name, run in contenders.items()} for _ in range(peers.REPEATS)]
    return {name: statistics.median(each[name] for each in runs) for name in contenders}


async def seconds_on(new_rig, *work):
    async with new_rig as rig:
        return await timed(rig.run(*work))


async def two_workers():
    seconds = await in_turn(
        one=lambda: seconds_on(fleet(1), peers.JOBS), two=lambda: seconds_on(fleet(2), peers.JOBS)
    )
    return {"seconds": seconds, "rateOverOneWorker": seconds["one"] / seconds["two"]}


async def fill_queue(rig):
    """One job takes all that queue `bulk` may have, until the rig's folder goes."""
    (queue := rig.folder / "queue.yaml").write_text("{kind: Queue, name: bulk, maxResources: {cpu: 1}}")
    await rigs.run_command("apply", "-f", queue)
    await rig.clients["default"].submit(replace(HELD, command=f"while test -e {queue}; do sleep 1; done"))

    async def is_running():
        return any(each.jobs for each in await PoolClient(rig.temporal, "default").nodes())

    await rigs.until(is_running)


async def beside_bulk():
    """The set waits behind one job that fills its queue. Tiny jobs come steadily, in another queue."""
    async with fleet() as rig:
        await fill_queue(rig)
        pool, client = PoolClient(rig.temporal, "default"), rig.clients["default"]
        await client.submit_many([replace(HELD, job_set_id="many")] * SET_SIZE)

        async def waiting():
            return sum(each.waiting for each in await pool.job_sets())

        async def all_wait():
            return await waiting() == SET_SIZE

        async def all_have_ended():
            return len(await client.list_jobs(unfinished=True, brief=True, queue="bulk", limit=2)) == 1

        async def cancel():
            await rigs.run_command("cancel", "--set", "many")
            await rigs.until(all_have_ended, 900, pause=1)

        await rigs.until(all_wait, 900)
        await rig.until_quiet()
        figures = {"idleSeconds": (idle := await peers.latency(rig))}

        async def reprioritize():
            await rigs.run_command("reprioritize", "--set", "many", "--priority", "5")

        for name, bulk in {"reprioritize": reprioritize, "cancel": cancel}.items():
            working, tiny_jobs = asyncio.create_task(timed(bulk())), []
            while not (await asyncio.wait([working], timeout=TINY_JOB_INTERVAL))[0]:
                tiny_jobs.append(asyncio.create_task(timed(rig.run(1))))
            times = await asyncio.gather(*tiny_jobs)
            figures[name] = {
                "seconds": await working,
                "medianSeconds": statistics.median(times),
                "longestSeconds": max(times),
                "medianOverIdle": statistics.median(times) / idle,
            }
            await rig.until_quiet()
        return figures
