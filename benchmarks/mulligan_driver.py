"""A client of the release that is first on PYTHONPATH, for `rigs.Rig.start_driver`."""

import asyncio
import json
import sys

from mulligan.client import Client, Job


async def main():
    client = await Client.connect()
    while line := await asyncio.to_thread(sys.stdin.readline):
        options = json.loads(line)
        count = options.pop("count")
        for job_id in await client.submit_many([Job(["true"], **options)] * count):
            assert (await client.wait(job_id)).state == "Succeeded"
        print("done", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
