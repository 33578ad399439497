"""Real programs on one node that memory binds: under a fixed limit, the default policy and elastic memory."""

import asyncio
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from rigs import mulligan, timed

from mulligan.client import Job

SOURCES = Path(__file__).with_name("programs")
NODE_MEMORY, JOBS_EACH, READER_SECONDS = 4 << 30, 20, 25
FIXED = {"kind": "RetryPolicy", "name": "fixed", "extends": "default", "growInPlace": False}
# A runtime that sized itself by too small a request says so, and is retried under every policy.
OWN_REPORTS = {
    "kind": "ErrorCategories",
    "categories": [
        {"name": "oom", "rules": [{"onTerminationMessage": {"pattern": "(?i)out ?of ?memory"}}]},
    ],
}
COMMANDS = {
    "jvm": "java -cp . Index",
    "node": f"node {shlex.quote(str(SOURCES / 'records.js'))}",
    "duckdb": shlex.join([sys.executable, str(SOURCES / "groups.py")]),
    "sort": "LC_ALL=C sort reads.sam",
    "samtools": "samtools sort -O sam reads.sam",
    "numpy": shlex.join([sys.executable, str(SOURCES / "matrix.py")]),
}


def prepare(folder):
    if missing := [each for each in ("javac", "node", "samtools") if not shutil.which(each)]:
        sys.exit(f"This part needs {', '.join(missing)} on PATH.")
    subprocess.run(["javac", "-d", folder, SOURCES / "Index.java"], check=True)
    draw = random.Random(0)
    with (folder / "reads.sam").open("w") as reads:
        reads.write("@SQ\tSN:chr1\tLN:100000000\n")
        for number in range(600_000):
            bases = "".join(draw.choices("ACGT", k=10)) * 10
            place = draw.randrange(1, 99_000_000)
            reads.write(f"r{number}\t0\tchr1\t{place}\t60\t100M\t*\t0\t0\t{bases}\t{'I' * 100}\n")


def job_of(program, folder, memory, policy):
    """Its reader is slow, as a file server may be. So a few cores serve many jobs, and only memory binds."""
    reader = f"{{ ! read -r _ || sleep {READER_SECONDS}; cat >/dev/null; }}"
    command = ["bash", "-o", "pipefail", "-c", f"{COMMANDS[program]} | {reader}"]
    return Job(command, name=program, memory=memory, working_dir=folder, retry_policy=policy)


async def run_all(jobs):
    """All are submitted at once, to a pool that has learned nothing."""
    async with mulligan(memory=NODE_MEMORY) as rig:
        await (client := rig.clients["default"]).apply(FIXED, OWN_REPORTS)
        ids = await client.submit_many(jobs)
        psutil.cpu_percent()
        seconds = await timed(waiting := asyncio.ensure_future(client.wait_many(ids)))
        took = {"seconds": seconds, "cpuBusy": psutil.cpu_percent() / 100}
    records = waiting.result()
    assert {each.state for each in records} == {"Succeeded"}, [
        each.attempts for each in records if each.reason
    ]
    return took, records


async def measure():
    with tempfile.TemporaryDirectory(prefix="mulligan-bench-") as name:
        prepare(folder := Path(name))
        _, alone = await run_all([job_of(each, folder, "640Mi", "fixed") for each in COMMANDS])
        needs = {each.name: each.attempts[-1].peak_memory_bytes for each in alone}
        asks = [
            (program, need // 2 if number % 10 == 0 else 3 * need)
            for program, need in needs.items()
            for number in range(JOBS_EACH)
        ]
        random.Random(0).shuffle(asks)
        figures = {"jobs": len(asks), "needMi": {program: need >> 20 for program, need in needs.items()}}
        for policy in ("fixed", "default", "elastic"):
            took, records = await run_all([job_of(each, folder, size, policy) for each, size in asks])
            figures[policy] = summary(took, records, needs, figures.get("fixed"))
    return figures


def summary(took, records, needs, fixed):
    lost = [
        record.name
        for record in records
        for each in record.attempts[:-1]
        if each.subcategory != "lease-returned"
    ]
    roomy = [each for each in records if each.attempts[0].memory_bytes > needs[each.name]]
    peaks = {
        program: statistics.mean(
            each.attempts[-1].peak_memory_bytes for each in roomy if each.name == program
        )
        / 2**20
        for program in needs
    }
    return {
        **took,
        "lostAttempts": len(lost),
        "lostBy": {program: lost.count(program) for program in sorted(set(lost))},
        "paused": sum(any(each.paused_seconds for each in record.attempts) for record in records),
        "peakMi": peaks,
    } | (
        {
            "timeOverFixed": took["seconds"] / fixed["seconds"],
            "highestPeakOverFixed": max(peaks[each] / fixed["peakMi"][each] for each in peaks),
        }
        if fixed
        else {}
    )
