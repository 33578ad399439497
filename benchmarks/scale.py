"""How Mulligan's costs grow. Each part is one run, and compares figures of that run."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import psutil
import rigs
from rigs import TRUE, timed

from mulligan.client._pool import PoolClient

MEBIBYTE = 1 << 20
IDLE_SECONDS = 120


@asynccontextmanager
async def peak_memory(rig):
    """Each process's largest resident size meanwhile, in MiB."""
    peaks, [nursery] = Counter(), rig.processes["node default 0"].children()
    watched = [(name.split()[0], process) for name, process in rig.processes.items()]
    watched += [("nursery", nursery), ("client", psutil.Process())]
    fixed = len(watched)

    async def sample():
        while True:
            for name, process in watched:
                with suppress(psutil.NoSuchProcess):
                    peaks[name] = max(peaks[name], process.memory_info().rss // MEBIBYTE)
            watched[fixed:] = [("supervisor", each) for each in nursery.children()]
            await asyncio.sleep(1)

    sampling = asyncio.create_task(sample())
    try:
        yield peaks
    finally:
        sampling.cancel()


async def loaded(rig, jobs):
    signals = rig.server_counts("service_requests")["SignalWithStartWorkflowExecution"]
    async with peak_memory(rig) as peaks:
        seconds = await timed(jobs)
    signals = rig.server_counts("service_requests")["SignalWithStartWorkflowExecution"] - signals
    return {"seconds": seconds, "poolSignalsPerSecond": signals / seconds, "peakMiB": dict(peaks)}


async def many_jobs():
    async with rigs.mulligan() as rig:
        small, actions = await loaded(rig, rig.run(300)), rig.server_counts("action")
        large = await loaded(rig, rig.run(3_000))
        actions = rig.server_counts("action") - actions
    return {
        "300": small,
        "3000": large,
        "timePerJobRatio": large["seconds"] / 10 / small["seconds"],
        "actionsPerJob": {kind: number / 3_000 for kind, number in actions.items()}
        | {"all": actions.total() / 3_000},
    }


async def signal_rate():
    """Jobs are offered at a steady rate for ten seconds."""

    async def offer(rig, rate):
        async def one(number):
            await asyncio.sleep(number / rate)
            await rig.run(1)

        await asyncio.gather(*map(one, range(rate * 10)))

    figures = {}
    async with rigs.mulligan() as rig:
        for rate in (1, 3, 10, 20, 40):
            run = await loaded(rig, offer(rig, rate))
            figures[f"offered {rate}"] = {
                "jobsPerSecond": rate * 10 / run["seconds"],
                "poolSignalsPerSecond": run["poolSignalsPerSecond"],
            }
    return figures


async def side_by_side():
    async with rigs.mulligan(pools=("one", "two"), workers=2) as rig:
        cpu = rig.cpu_seconds()
        seconds = await timed(asyncio.gather(rig.run(150, pool="one"), rig.run(150, pool="two")))
        return {
            "seconds": seconds,
            "cpuSeconds": {
                name: used for name, used in (rig.cpu_seconds() - cpu).items() if "worker" in name
            },
        }


async def large_array():
    figures = {}
    async with rigs.mulligan() as rig:
        for size in (10_000, 100_000):
            figures[str(size)] = await loaded(
                rig, rig.run(1, replace(TRUE, array=size, pack=500, max_parallel=8))
            )
    return figures


async def idle():
    async with rigs.mulligan(nodes=3) as rig:
        await rigs.until(lambda: _is_empty(rig))
        before = rig.server_counts("action")
        await asyncio.sleep(IDLE_SECONDS)
        actions = rig.server_counts("action") - before
    return {
        "actionsPerMinute": {
            kind: number * 60 / IDLE_SECONDS
            for kind, number in (actions | Counter(all=actions.total())).items()
        }
    }


async def _is_empty(rig):
    return not await PoolClient(rig.temporal, "default").job_sets()
