"""What it costs the embedded stack that all its traffic passes the relay which admits only its owner."""

import os
import statistics
from unittest.mock import patch

import psutil
import rigs
from rigs import timed

JOBS, TURNS, SERVERS = 60, 8, 3


async def run_in(rig):
    await rig.until_quiet()
    with patch.dict(os.environ, rig.env):
        return await timed(rig.run(JOBS))


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.system + times.softirq


async def measure():
    """Servers differ by chance for as long as they live, so several pairs take turns."""
    ratios, relay_seconds, all_seconds = [], 0.0, 0.0
    for _ in range(SERVERS):
        async with rigs.mulligan() as plain, rigs.mulligan(private=True) as private:
            [relay] = private.processes["server"].children()
            for rig in (plain, private):
                await run_in(rig)
            for turn in range(TURNS):
                seconds = {}
                for rig in (plain, private)[:: 1 if turn % 2 else -1]:
                    before = sum(relay.cpu_times()[:2]), busy_seconds()
                    seconds[rig] = await run_in(rig)
                    if rig is private:
                        relay_seconds += sum(relay.cpu_times()[:2]) - before[0]
                        all_seconds += busy_seconds() - before[1]
                ratios.append(seconds[plain] / seconds[private])
    low, median, high = statistics.quantiles(ratios)
    return {"rateOverPlain": median, "quartiles": [low, high], "relayShareOfCpu": relay_seconds / all_seconds}
