"""What it costs the embedded stack's server to sync each commit."""

import os
import statistics
from unittest.mock import patch

import rigs
from rigs import timed

JOBS, TURNS = 50, 16


async def measure():
    async with rigs.mulligan(synchronous="normal") as unsynced, rigs.mulligan(synchronous="full") as synced:
        ratios = []
        for turn in range(TURNS):
            seconds = {}
            for rig in (unsynced, synced)[:: -1 if turn % 2 else 1]:
                with patch.dict(os.environ, rig.env):
                    seconds[rig] = await timed(rig.run(JOBS))
            ratios.append(seconds[unsynced] / seconds[synced])
    return {"rateOverUnsynced": statistics.median(ratios), "least": min(ratios), "most": max(ratios)}
