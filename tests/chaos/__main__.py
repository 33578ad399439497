"""`make chaos SEEDS="1 2 3"`. A run that breaks a promise keeps its folder, with every component's log."""

import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from temporalio.runtime import Runtime, TelemetryConfig

from chaos.trial import trial

JOBS, FAULTS = 500, 18
SHORT_LEASE, LONG_LEASE = 15, 90


def words(figures):
    return ", ".join(f"{number} {name}" for name, number in figures.items())


# Our own client would warn of every outage that we cause.
Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))
totals, kinds, failed = Counter(), Counter(), []
for seed in map(int, sys.argv[1:]):
    folder, began = Path(tempfile.mkdtemp(prefix=f"mulligan-chaos-{seed}-")), time.monotonic()
    # With every fourth seed only Temporal's outages outlast the lease, and then no fault may cost a job any budget.
    loses_nodes = seed % 4 != 0
    evidence = asyncio.run(
        trial(
            folder,
            seed,
            jobs=JOBS,
            faults=FAULTS,
            lease=SHORT_LEASE if loses_nodes else LONG_LEASE,
            loses_nodes=loses_nodes,
        )
    )
    broken = evidence.broken_promises()
    totals.update(evidence.figures())
    kinds.update(evidence.faults)
    print(
        f"seed {seed}: {words(evidence.figures())}, {len(broken)} broken promises, {time.monotonic() - began:.0f} s",
        flush=True,
    )
    if broken:
        failed.append(seed)
        print(
            *(f"  {promise}: {how}" for promise, how in broken[:20]), f"  See {folder}.", sep="\n", flush=True
        )
    else:
        shutil.rmtree(folder)
print(f"In all: {words(totals)}.\nFaults: {words(kinds)}.")
sys.exit(f"Promises were broken with the seeds {failed}." if failed else 0)
