"""How Mulligan's costs grow. Each part is one run, and compares figures of that run."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

import rigs
from rigs import TRUE, timed

from mulligan.activities.calls import for_each
from mulligan.client._pool import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.rounds import MOST_CASES
from mulligan.engine.retry.evaluate import Rulebook
from mulligan.engine.retry.failure import Failure
from mulligan.engine.retry.plan import Case, Terms
from mulligan.engine.retry.round import RoundInput
from mulligan.engine.retry.round import RoundResult as Planned
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config

MEBIBYTE = 1 << 20
FAILURES, SHAPES, PLANNED_ALONE = 1_000, 10, 100
IDLE_SECONDS = 120


@asynccontextmanager
async def peak_memory(rig):
    """Each process's largest resident size meanwhile, in MiB."""
    peaks = Counter()

    async def sample():
        while True:
            for name, process in rig.processes.items():
                peaks[name.split()[0]] = max(peaks[name.split()[0]], process.memory_info().rss // MEBIBYTE)
            await asyncio.sleep(0.5)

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
        for rate in (1, 3, 6, 12):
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


async def mass_failure():
    """The real round workflow and probes, given the failures as the pool would give them."""

    def case(number):
        shape = Shape(resources={"cpu": 1000, "memory": (64 + number % SHAPES) * MEBIBYTE})
        failure = Failure(category="oom", condition="OOMKilled")
        return Case(
            job=f"job-{number}",
            attempt=1,
            queue="default",
            template="t",
            failure=failure,
            terms=Terms(shape=shape),
        )

    async def plan(cases):
        work = RoundInput(pool="default", rulebook=Rulebook.covering(cases, Config()), cases=tuple(cases))
        result = await rig.temporal.execute_workflow(
            names.ROUND_WORKFLOW,
            work,
            id=f"round-{time.monotonic_ns()}",
            task_queue=names.pool_task_queue("default"),
            result_type=Planned,
        )
        assert result.summary.decisions == {"retry": len(cases)}
        return result.summary

    cases = list(map(case, range(FAILURES)))
    async with rigs.mulligan() as rig:
        began = time.perf_counter()
        rounds = await for_each(
            (cases[first : first + MOST_CASES] for first in range(0, FAILURES, MOST_CASES)), plan, 1
        )
        together = (time.perf_counter() - began) / FAILURES
        alone = await timed(for_each(([each] for each in cases[:PLANNED_ALONE]), plan, 1)) / PLANNED_ALONE
    return {
        "rounds": len(rounds),
        "mostProbeCalls": max(each.probe_calls for each in rounds),
        "mostProbedShapes": max(each.probed_shapes for each in rounds),
        "msPerFailure": together * 1000,
        "msPerFailureAlone": alone * 1000,
        "speedUp": alone / together,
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
