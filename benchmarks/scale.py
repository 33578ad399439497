"""How Mulligan's costs grow. Each part is one run, and compares figures of that run."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import reduce
from operator import or_

import psutil
import rigs
from rigs import TRUE, timed

MEBIBYTE = 1 << 20


@asynccontextmanager
async def memory_samples(rig):
    """Resident sizes in MiB, once a second. Of the supervisors, the largest."""
    samples, [fork_server] = [], rig.processes["node default 0"].children()
    watched = [(name.split()[0], process) for name, process in rig.processes.items()]
    watched += [("forkServer", fork_server), ("client", psutil.Process())]

    async def sample():
        while True:
            samples.append(sizes := Counter())
            for name, process in watched + [("supervisor", each) for each in fork_server.children()]:
                with suppress(psutil.NoSuchProcess):
                    sizes[name] = max(sizes[name], process.memory_info().rss // MEBIBYTE)
            await asyncio.sleep(1)

    sampling = asyncio.create_task(sample())
    try:
        yield samples
    finally:
        sampling.cancel()


def peaks(samples):
    return dict(reduce(or_, samples))


async def loaded(rig, jobs):
    signals = rig.server_counts("service_requests")["SignalWithStartWorkflowExecution"]
    async with memory_samples(rig) as samples:
        seconds = await timed(jobs)
    signals = rig.server_counts("service_requests")["SignalWithStartWorkflowExecution"] - signals
    return {"seconds": seconds, "poolSignalsPerSecond": signals / seconds, "peakMiB": peaks(samples)}


async def many_jobs():
    """The 300 run before and after, since the machine's speed drifts."""
    async with rigs.mulligan() as rig:
        before, large, after = [await loaded(rig, rig.run(count)) for count in (300, 3_000, 300)]
    small = (before["seconds"] + after["seconds"]) / 2
    return {"secondsFor300": small, "3000": large, "timePerJobRatio": large["seconds"] / 10 / small}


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
    """Memory that grew with the count would rise from each fifth of the run to the next."""
    async with rigs.mulligan() as rig, memory_samples(rig) as samples:
        seconds = await timed(rig.run(1, replace(TRUE, array=100_000, pack=500, max_parallel=8)))
    fifths = [peaks(samples[len(samples) * part // 5 : len(samples) * (part + 1) // 5]) for part in range(5)]
    return {
        "seconds": seconds,
        "peakMiBByFifth": {name: " ".join(str(each.get(name)) for each in fifths) for name in fifths[0]},
    }
