"""What it costs to move files through the store: memory for a large one, and time for many small ones."""

import asyncio
import os
import resource
import sys
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

from peers import in_turns
from rigs import busy_seconds, mulligan, timed

from mulligan.client import Job

MEBIBYTES = 1024
MANY_FILES, SMALL_BYTES = 20_000, 200
# It notes when it began and ended, and makes from each input an output that the store does not have.
REVERSING = """
import os, time
began = time.time()
os.mkdir("out")
for name in os.listdir("in"):
    with open(f"in/{name}", "rb") as source, open(f"out/{name}", "wb") as target:
        target.write(source.read()[::-1])
print(began, time.time())
"""


def peak_mebibytes(rig):
    """The kernel's high-water marks, which miss no spike."""
    peaks = {"client": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    for name, process in rig.processes.items():
        peaks[name.split()[0]] = int(
            Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        )
    return {name: kibibytes / 1024 for name, kibibytes in peaks.items()}


async def give_a_store(rig):
    """BENCH_STORE names a store, such as a bucket. The default is a folder."""
    store = os.environ.get("BENCH_STORE") or str(rig.folder / "store")
    await rig.clients["default"].apply({"kind": "Settings", "store": store})


async def measure():
    async with mulligan() as rig:
        client, project = rig.clients["default"], rig.folder / "project"
        await give_a_store(rig)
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


async def round_trip(count):
    """Return the milliseconds that each step takes for each file. All files differ, and lie in one folder."""
    async with mulligan() as rig:
        client, project = rig.clients["default"], rig.folder / "project"
        await give_a_store(rig)
        (project / "in").mkdir(parents=True)
        for number in range(count):
            (project / "in" / f"{number}.dat").write_bytes(os.urandom(SMALL_BYTES))
        with chdir(project):
            busy, began = busy_seconds(), time.time()
            job = await client.submit(Job([sys.executable, "-c", REVERSING], inputs=["in"], outputs=["out"]))
            submitted = time.time()
            assert (await client.wait(job)).outputs.files == count
            ended = time.time()
            fetching = await timed(client.fetch(job, rig.folder / "fetched"))
            busy = busy_seconds() - busy
        assert sum(1 for _ in (rig.folder / "fetched" / "out").iterdir()) == count
        command_began, command_ended = map(float, (await client.logs(job)).split())
    steps = {
        "submit": submitted - began,
        "inputsToNode": command_began - submitted,
        "outputsToStore": ended - command_ended,
        "fetch": fetching,
    }
    seconds = steps | {"whole": sum(steps.values()), "cpuWithTheCommand": busy}
    return {name: each * 1000 / count for name, each in seconds.items()}


async def small_files():
    sizes = {"few": MANY_FILES // 10, "many": MANY_FILES}
    medians, runs = await in_turns({name: partial(round_trip, count) for name, count in sizes.items()})
    ratios = {step: medians["many"][step] / few for step, few in medians["few"].items()}
    return {"msPerFile": medians, "overATenth": ratios, "runs": runs}
