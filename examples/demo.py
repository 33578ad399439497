"""Growing in place, four failures and their second tries, and elastic memory. Run it with `make demo`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

MULLIGAN = Path(sys.executable).with_name("mulligan")


def run(title, home, *arguments):
    print(f"\n== {title}\n$ mulligan run {shlex.join(arguments)}", flush=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    env |= {"MULLIGAN_HOME": home, "PATH": f"{MULLIGAN.parent}{os.pathsep}{env['PATH']}"}
    done = subprocess.run(
        [MULLIGAN, "run", "--json", *arguments],
        cwd=Path(__file__).with_name("demo"),
        env=env,
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        sys.exit(f"That run should have succeeded, and exited with {done.returncode}.")
    return json.loads(done.stdout)


def of_attempts(report, field):
    return [attempt[field] for attempt in report["jobs"][0]["attempts"]]


with tempfile.TemporaryDirectory() as home:
    hungry = ("--memory", "32Mi", "--", "python", "hungry.py", "100")
    [peak] = of_attempts(run("A job outgrows its request", home, *hungry), "peakMemoryBytes")
    print(f"Memory: {peak >> 20}Mi in one attempt")

    report = run("Under a hard limit it is retried with more", home, "-f", "hard-limit.yaml")
    sizes = " -> ".join(f"{size >> 20}Mi" for size in of_attempts(report, "memoryBytes"))
    print(f"Memory: {sizes} (enforced by {of_attempts(report, 'memoryEnforcement')[0]})")

    report = run("A passing fault gets a growing delay", home, "-f", "delay.yaml")
    print("Delays:", " -> ".join(f"{delay}s" for delay in of_attempts(report, "delaySeconds")[:-1]))

    report = run("A retry moves to another node", home, "-f", "bad-node.yaml")
    print("Nodes:", " -> ".join(of_attempts(report, "node")))

    (settings := Path(home, "settings.yaml")).write_text("{kind: Settings, roundInterval: 3s}")
    rounds = run("Many jobs fail at once", home, "-f", str(settings), "mass-failure.yaml")["rounds"]
    failures, calls = (sum(each[field] for each in rounds) for field in ("failures", "probeCalls"))
    print(f"Planned: {failures} failures in {len(rounds)} rounds, with {calls} probe calls in all")

    shards = run("A first run frees what it does not use", home, "-f", "elastic.yaml")["jobs"]
    attempts = [job["attempts"][-1] for job in shards]
    first_end = min(each["finishedAt"] for each in attempts)
    print(
        f"At once: {sum(each['startedAt'] < first_end for each in attempts)} jobs, where 2 fit as requested"
    )
