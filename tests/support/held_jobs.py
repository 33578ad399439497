"""Jobs that run until a test lets them go."""

import asyncio

from mulligan.client import Job
from support.waiting import pid_in


def held(folder, name, **fields):
    """It runs until the file `go` exists."""
    return Job(
        f"echo $$ >> {folder}/{name}; until [ -e {folder}/go ]; do sleep 0.1; done", name=name, **fields
    )


async def started(folder, name):
    return await asyncio.to_thread(pid_in, folder / name)
