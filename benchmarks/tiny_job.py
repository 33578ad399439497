"""The cpu that a job of `true` costs, beside the last release whose jobs neither grew nor paused.

Run by itself, it uses the release that is first on PYTHONPATH, and takes a turn for each line of its input.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rigs import busy_seconds, mulligan, past_release

# A shared machine's speed drifts by more than the releases differ, so turns are many and short.
BASELINE, JOBS, TURNS = "0.6.0", 50, 40


async def take_turns():
    async with mulligan() as rig:
        while await asyncio.to_thread(sys.stdin.readline):
            before = busy_seconds()
            await rig.run(JOBS)
            await rig.until_quiet()
            print((busy_seconds() - before) * 1000 / JOBS, flush=True)


def cpu_ms_per_job(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


async def measure():
    with tempfile.TemporaryDirectory(prefix="mulligan-bench-") as folder, ExitStack() as running:
        environments = {
            "baseline": os.environ | {"PYTHONPATH": past_release(BASELINE, Path(folder))},
            "current": os.environ,
        }
        processes = {}
        for release, env in environments.items():
            process = subprocess.Popen(
                [sys.executable, __file__], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            processes[release] = running.enter_context(process)
            cpu_ms_per_job(process)
        turns = [{release: cpu_ms_per_job(each) for release, each in processes.items()} for _ in range(TURNS)]
    return {
        "turns": turns,
        "cpuMsPerJob": {release: statistics.median(each[release] for each in turns) for release in processes},
        "overBaseline": statistics.median(each["current"] / each["baseline"] for each in turns),
    }


if __name__ == "__main__":
    asyncio.run(take_turns())
