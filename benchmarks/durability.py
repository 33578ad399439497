"""What syncs cost the embedded stack's server: one for each submission, or one for each commit."""

import asyncio
import os
import statistics
from unittest.mock import patch

import rigs
from rigs import TRUE, timed

from mulligan.activities.tasks import for_each
from mulligan.client.internal.pool.stack_files import StackFiles

JOBS, TURNS = 40, 9


async def run_singly(rig, *, syncs=False):
    """Each job is a submission of its own, which is the worst case."""
    client = rig.clients["default"]

    async def run(_):
        job = await client.submit(TRUE)
        if syncs:
            await asyncio.to_thread(StackFiles(rig.folder).sync_database)
        assert (await client.wait(job)).state == "Succeeded"

    with patch.dict(os.environ, rig.env):
        await for_each(range(JOBS), run)


async def measure():
    async with rigs.mulligan() as ours, rigs.mulligan(synchronous="full") as full:
        contenders = [
            ("unsynced", lambda: run_singly(ours)),
            ("eachSubmission", lambda: run_singly(ours, syncs=True)),
            ("eachCommit", lambda: run_singly(full)),
        ]
        turns = [
            {name: await timed(run()) for name, run in contenders[turn % 3 :] + contenders[: turn % 3]}
            for turn in range(TURNS)
        ]
    ratios = {name: [each["unsynced"] / each[name] for each in turns] for name, _ in contenders[1:]}
    return {
        name: {"rateOverUnsynced": statistics.median(found), "least": min(found), "most": max(found)}
        for name, found in ratios.items()
    }
