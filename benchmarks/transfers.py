"""The memory that each process needs to move a large file through the store."""

import asyncio
import os
import resource
from contextlib import chdir
from pathlib import Path

from rigs import mulligan, timed

from mulligan.client import Job

MEBIBYTES = 1024


def peak_mebibytes(rig):
    """The kernel's high-water marks, which miss no spike."""
    peaks = {"client": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    for name, process in rig.processes.items():
        peaks[name.split()[0]] = int(
            Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        )
    return {name: kibibytes / 1024 for name, kibibytes in peaks.items()}


async def measure():
    """BENCH_STORE names a store, such as a bucket. The default is a folder."""
    async with mulligan() as rig:
        client, project = rig.clients["default"], rig.folder / "project"
        await client.apply(
            {"kind": "Settings", "store": os.environ.get("BENCH_STORE") or str(rig.folder / "store")}
        )
        project.mkdir()
        with (project / "data").open("wb") as data:
            for _ in range(MEBIBYTES):
                data.write(os.urandom(1 << 20))
        job, idle = Job("echo more >> data", inputs=["data"], outputs=["data"]), peak_mebibytes(rig)
        with chdir(project):
            first = await timed(submitted := asyncio.ensure_future(client.submit(job)))
            assert (await client.wait(submitted.result())).outputs.bytes == (MEBIBYTES << 20) + 5
            await client.fetch(submitted.result(), rig.folder / "fetched")
            again = await timed(client.submit(Job("true", inputs=["data"])))
        return {
            "mebibytesOverIdle": {name: peak - idle[name] for name, peak in peak_mebibytes(rig).items()},
            "unchangedOverFirstSubmission": again / first,
        }
