"""Runs the pipeline. Start `mulligan up`, then run `python main.py`."""

import asyncio
import os
import uuid
from pathlib import Path

from temporalio.worker import Worker

from activities import make_plan
from mulligan.client import Client, MulliganPlugin
from workflows import CountPrimes


async def main():
    # A workflow's jobs take their inputs from its worker's folder.
    os.chdir(Path(__file__).parent)
    temporal = (await Client.connect()).temporal
    async with Worker(
        temporal,
        task_queue="primes",
        workflows=[CountPrimes],
        activities=[make_plan],
        plugins=[MulliganPlugin()],
    ):
        primes = await temporal.execute_workflow(
            CountPrimes.run, 10_000, id=f"primes-{uuid.uuid4()}", task_queue="primes"
        )
    print(f"There are {primes} primes below 10000.")


if __name__ == "__main__":
    asyncio.run(main())
