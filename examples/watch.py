"""Applies a policy and watches a job's retries. Start `mulligan up`, then run `python watch.py`."""

import asyncio
from pathlib import Path

from mulligan.client import Client, Job


async def main():
    client = await Client.connect()
    await client.apply(Path(__file__).with_name("policy.yaml"))
    job = Job("[ $MULLIGAN_ATTEMPT = 2 ] || exit 75", name="flaky", retry_policy="sturdy")
    async for event in client.events(await client.submit(job)):
        print(f"{event.kind}{', will retry' if event.will_retry else ''}: {event.message}")


asyncio.run(main())
