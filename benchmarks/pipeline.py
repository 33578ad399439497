"""One Snakemake pipeline of real processes, with the local executor and with ours."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rigs import mulligan

SNAKEMAKE = Path(sys.executable).with_name("snakemake")
NODE_MB, SLOTS, SAMPLES, TINY_JOBS = 4096, 16, 12, 40
# By rule: the MB that it asks for, the MB that it uses, and its seconds.
STEPS = {"trim": (1000, 200, 20), "align": (2000, 500, 40), "count": (1000, 150, 20)}
# These samples' `count` uses more than it asks for.
LARGE = {3: 1200, 8: 1200}
# About a tenth of a job, as the default is for jobs of ten minutes.
ELASTIC = {"extends": "elastic", "elasticMemory": {"settleAfter": 3}}
POLICIES = {"elastic": {"extends": "elastic"}, "elasticScaled": ELASTIC}

STEP = """
import sys, time
held = b"x" * (int(sys.argv[1]) * 10**6)
time.sleep(float(sys.argv[2]))
"""
RULE = """
rule {name}:
    input: {inputs}
    output: touch("{name}/{{sample}}")
    params: use=lambda wildcards: {large}.get(int(wildcards.sample), {used})
    resources: mem_mb={asked}
    shell: "{python} -S step.py {{params.use}} {seconds}"
"""
TINY = f"""
rule all:
    input: expand("tiny/{{number}}", number=range({TINY_JOBS}))
rule tiny:
    output: "tiny/{{number}}"
    resources: mem_mb=50
    shell: "touch {{output}}"
"""


def snakefile():
    text, inputs = f'rule all:\n    input: expand("count/{{sample}}", sample=range({SAMPLES}))\n', "[]"
    for name, (asked, used, seconds) in STEPS.items():
        large = LARGE if name == "count" else {}
        text += RULE.format(
            name=name,
            inputs=inputs,
            large=large,
            used=used,
            asked=asked,
            python=sys.executable,
            seconds=seconds,
        )
        inputs = f'"{name}/{{sample}}"'
    return text


async def seconds_of(text, *flags):
    with tempfile.TemporaryDirectory(prefix="mulligan-bench-") as folder:
        Path(folder, "Snakefile").write_text(text)
        Path(folder, "step.py").write_text(STEP)
        began = time.perf_counter()
        run = await asyncio.to_thread(
            subprocess.run, [SNAKEMAKE, *flags], cwd=folder, env=os.environ, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
        return time.perf_counter() - began


async def measure():
    """The local executor enforces no memory, so it pays nothing for the jobs that asked for too little."""
    local = ["--cores", str(SLOTS), "--resources", f"mem_mb={NODE_MB}"]
    ours = ["--executor", "mulligan", "--jobs", "unlimited", "--mulligan-retry-policy", "tried"]
    figures = {"local": {"seconds": await seconds_of(snakefile(), *local)}}
    for name, policy in POLICIES.items():
        async with mulligan(slots=SLOTS, memory=NODE_MB * 10**6) as rig:
            await (client := rig.clients["default"]).apply({"kind": "RetryPolicy", "name": "tried", **policy})
            seconds = await seconds_of(snakefile(), *ours)
            records = [await client.get(each.id) for each in await client.list_jobs() if each.name in STEPS]
            lost = [
                each for job in records for each in job.attempts[:-1] if each.subcategory != "lease-returned"
            ]
            figures[name] = {
                "seconds": seconds,
                "overLocal": seconds / figures["local"]["seconds"],
                "lostAttempts": len(lost),
            }
    async with mulligan(slots=SLOTS, memory=NODE_MB * 10**6) as rig:
        await rig.clients["default"].apply({"kind": "RetryPolicy", "name": "tried", **POLICIES["elastic"]})
        here, there = await seconds_of(TINY, *local), await seconds_of(TINY, *ours)
    return figures | {
        "tiny": {"localSeconds": here, "seconds": there, "moreSecondsPerJob": (there - here) / TINY_JOBS}
    }
