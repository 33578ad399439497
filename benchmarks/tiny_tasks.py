"""An array of `true` with no options, on a pool with no history, beside HyperQueue, bare Temporal and 0.4.0.

Each turn has new servers. Time runs from the submission to the result, and cpu is the whole machine's.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import hyperqueue_rig
import peers
import rigs

TASKS, BASELINE = 2_000, "0.4.0"
SLOTS = {"slotPerCore": len(os.sched_getaffinity(0)), "manySlots": rigs.SLOTS}


async def cost_of(work, tasks):
    busy, began = rigs.busy_seconds(), time.perf_counter()
    await work
    return {
        "tasksPerSecond": tasks / (time.perf_counter() - began),
        "cpuMsPerTask": (rigs.busy_seconds() - busy) * 1000 / tasks,
    }


async def of_mulligan(slots, release=None, **options):
    async with rigs.server() as rig:
        env = rig.start_pools(slots=slots, release=release)
        run = rig.start_driver(sys.executable, Path(__file__).with_name("mulligan_driver.py"), env=env)
        await rigs.until(rig.has_a_node)
        # Under another name, so that they teach the pool nothing about the array.
        await run(3, name="warm-up")
        return await cost_of(run(1, array=TASKS, **options), TASKS)


async def of_hyperqueue(slots):
    async with hyperqueue_rig.hyperqueue(slots) as rig:
        return await cost_of(rig.run(1, array=TASKS), TASKS)


async def of_bare():
    async with rigs.bare() as rig:
        return await cost_of(rig.run(peers.JOBS), peers.JOBS)


async def measure():
    skipped = hyperqueue_rig.why_skipped()
    with tempfile.TemporaryDirectory(prefix="mulligan-bench-") as folder:
        baseline = rigs.past_release(BASELINE, Path(folder))
        releases = {"mulligan": of_mulligan, "baseline": partial(of_mulligan, release=baseline, pack="auto")}
        kinds = releases | ({} if skipped else {"hyperQueue": of_hyperqueue})
        contenders = {
            f"{size} {name}": partial(run, slots)
            for size, slots in SLOTS.items()
            for name, run in kinds.items()
        }
        medians, runs = await peers.in_turns(contenders | {"bare": of_bare})
    figures = {"bare": medians["bare"], "runs": runs}
    for size, slots in SLOTS.items():
        own = {name: medians[f"{size} {name}"] for name in kinds}
        rates = {name: each["tasksPerSecond"] for name, each in (own | {"bare": medians["bare"]}).items()}
        ours = rates.pop("mulligan")
        figures[size] = {
            "slots": slots,
            **own,
            "rateOver": {name: ours / rate for name, rate in rates.items()},
        }
    return figures | ({"hyperQueue": {"skipped": skipped}} if skipped else {})
