"""Records what this version stores, for every later version to read: `python tests/stored/record.py NAME`.

Run it before a release that changes a workflow, a stored model or the pool's revision. Never record over an earlier release's files.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from cluster.control_plane import control_plane
from cluster.kubelet import kubelet_of
from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine.pool import snapshot
from support.program import PROGRAM, mulligan_in, shared_key
from support.replay import save_histories
from support.server import bare_server
from support.stored import busy_world
from support.waiting import pid_in, until

CONFIG = """
    kind: RetryPolicy
    name: default
    retryLimit: 2
    learnMemory: true
    backoff: {initialDelay: 200ms}
    cooldown: {afterFailures: 2, delay: 1s}
    rules:
      - {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2, max: fit}}, affinity: {avoidSameNode: prefer}}}
      - {action: Retry, onExitCodes: {values: [75]}}
    ---
    {kind: RetryPolicy, name: stretchy, extends: elastic, elasticMemory: {settleAfter: 1s}}
    ---
    {kind: Queue, name: default, webhook: team}
    ---
    {kind: Queue, name: offline, keepRunningOffline: true}
    ---
    {kind: Settings, preemptAfter: 1s}
"""
JOBS = """
    jobSetId: recorded
    jobs:
      - {name: hungry, command: dd if=/dev/zero bs=24M count=1 | sleep 1, resources: {memory: 16Mi}, array: 3, maxParallel: 1}
      - {name: flaky, command: '[ $MULLIGAN_ATTEMPT = 4 ] || exit 75', array: 1}
      - {name: gang, command: '[ $MULLIGAN_ATTEMPT$MULLIGAN_RANK = 10 ] && exit 75; sleep 1', replicas: 3}
      - {name: slow, command: 'true', init: [sleep 1.5], startWindow: {initial: 1s}}
      - {name: packed, command: '[ $MULLIGAN_INDEX$MULLIGAN_ATTEMPT != 21 ] || exit 75', array: 6, pack: 4}
      - {name: auto, command: 'true', array: 24, pack: auto, after: [packed]}
      - {name: stranded, command: 'true', after: [giant]}
      - {name: tidy, command: 'echo $n >&2; exit 1', matrix: {n: [1, 2]}, afterAny: [stranded]}
      - {name: stretchy, command: dd if=/dev/zero bs=24M count=1 | sleep 5, resources: {memory: 16Mi}, retryPolicy: stretchy}
      - {name: offline, command: 'echo 1 > $MULLIGAN_RESULT_FILE', keepRunningOffline: true}
      - {name: ranged, command: 'true', array: '2-6:2', numericId: true}
      - {name: late, command: 'true', notBefore: 2s, array: 2, afterFailure: [giant]}
      - {name: paired, command: 'true', array: 2, afterEach: [late]}
      - {name: apart, command: 'true', replicas: 2, onePerNode: true, excludeNodes: [c]}
      - {name: long, command: sleep 10}
      - {name: giant, command: 'true', resources: {memory: 1Ti}}
"""
PODS = """
    jobSetId: pods
    jobs:
      - {name: image, image: any, command: '[ $MULLIGAN_ATTEMPT = 2 ] || exit 75'}
      - namespace: mulligan-jobs
        podSpec:
          initContainers: [{name: first, image: any, command: ["true"]}]
          containers:
            - {name: main, image: any, command: ["true"], resources: {requests: {memory: 64Mi}}}
            - {name: other, image: any, command: ["true"], resources: {limits: {cpu: 100m}}}
"""


PIPELINE = """
    jobSetId: pipeline
    maxFailures: 2
    jobs:
      - {name: first, command: date > out, outputs: out, cache: true}
      - {name: doomed, command: sh step.sh, inputs: [step.sh, {from: first}], outputs: out, array: 4, maxParallel: 2, maxFailures: 1}
      - {name: next, command: 'true', inputs: {from: doomed}, array: 4, cache: true}
      - {name: rest, command: 'true', notBefore: 8s}
"""


async def record_histories(address, file):
    await save_histories(await connect_to({"target_host": address}), file)


async def from_outside(address):
    """A job from another language, and the end of the pool."""
    client = await connect_to({"target_host": address})
    for job, queue in (("foreign", "default"), ("foreign-with-defaults", "offline")):
        spec = {"command": "true", "queue": queue, "resources": {"cpu": 0}}
        await client.execute_workflow(
            "JobWorkflow",
            {"spec": spec, "submittedBy": "recorder"},
            id=job,
            task_queue="mulligan.default.jobs",
        )
    await client.get_workflow_handle("mulligan.default.pool").terminate()


def exercise(folder, address, target):
    with (
        mulligan_in(folder / "host", TEMPORAL_ADDRESS=address, **shared_key(folder)) as host,
        mulligan_in(folder / "user", TEMPORAL_ADDRESS=address, **shared_key(folder)) as user,
    ):
        host.start("worker", until_said="Ready")
        for name in "ab":
            host.start(
                "node",
                "--name",
                name,
                "--cpu",
                "3",
                "--memory",
                "4Gi",
                "--address",
                name,
                "--allow-unsigned",
                until_said="Ready",
            )
        user("apply", "-f", user.file(CONFIG))
        *_, long, _ = user.submit(JOBS)
        user.submit({"jobSetId": "recorded", "jobs": [{"name": "later", "command": "true", "after": [long]}]})
        user("wait", "--set", "recorded", status=1)
        user("retry", "--set", "recorded")
        user("wait", "--set", "recorded", status=1)
        user("logs", long)
        exercise_pack(user)
        [victim] = user.submit("jobs: [{command: sleep 600, replicas: 6, priority: 5, preemptible: true}]")
        user.until_state(victim, "Running")
        user("run", "--", "true")
        user.until_state(victim, "Running")
        user("cancel", victim)
        user.until_state(victim, "Cancelled")
        running, waiting = user.submit(
            "jobs: [{command: sleep 600, replicas: 6}, {command: 'true', priority: 1}]"
        )
        user.until_state(running, "Running")
        user("reprioritize", waiting, running, "--priority", "2")
        asyncio.run(from_outside(address))
        until(lambda: [each["jobs"] for each in user.json("nodes")["nodes"]] == [1, 1])
        user("drain", "a", "b")
        user("cancel", running)
        user.until_state(running, "Cancelled")
        user.submit("jobs: [{command: 'true', array: 9, maxParallel: 2}]")
        until(lambda: len(user.json("ls", "--state", "queued")["jobs"]) >= 2)
        (target / "pod-note.json").write_text(exercise_cluster(folder, address) + "\n")
        exercise_pilots(folder, address)
        exercise_pipeline(folder, address)
        asyncio.run(record_histories(address, target / "histories.json.gz"))


def exercise_pack(user):
    """Its indices are read, followed, cancelled and let go while it runs."""
    command = "case $MULLIGAN_INDEX in 0) exit 1;; 2) sleep 600; esac"
    [array] = user.submit({"jobs": [{"command": command, "array": 12, "pack": 6, "maxParallel": 1}]})
    user.until_state(f"{array}.2", "Running")
    [follower] = user.submit({"jobs": [{"command": "true", "after": [f"{array}.1"]}]})
    user("cancel", f"{array}.4", f"{array}.9")
    user("reprioritize", f"{array}.2", "--priority", "1")
    user("cancel", f"{array}.2")
    user("wait", array, follower, status=1)


def exercise_pipeline(folder, address):
    """It is held, mended, found in the cache, and run by a schedule."""
    variables = {"TEMPORAL_ADDRESS": address, "MULLIGAN_POOL": "pipeline", **shared_key(folder)}
    with mulligan_in(folder / "pipeline", **variables) as user:
        user.start("worker", until_said="Ready")
        user.start("node", "--name", "a", "--address", "a", "--cpu", "2", until_said="Ready")
        user("apply", "-f", user.file({"kind": "Settings", "store": str(folder / "store")}))
        (user.folder / "step.sh").write_text("false")
        user("run", "-f", file := user.file(PIPELINE), status=1)
        (user.folder / "step.sh").write_text("true")
        user("retry", "--set", "pipeline")
        user("wait", "--set", "pipeline")
        user("run", "-f", file)
        user("submit", "--schedule", "@yearly", file)
        user("wait", user("schedule", "trigger", "pipeline").stdout.strip())


def exercise_pilots(folder, address):
    """One job's pilot reaches its walltime, and its second dies unheard."""
    variables = {"TEMPORAL_ADDRESS": address, "MULLIGAN_POOL": "pilots", **shared_key(folder)}
    with mulligan_in(folder / "pilots", **variables) as user:
        group = {
            "kind": "NodeGroup", "name": "here", "resources": {"cpu": 1, "memory": "1Gi"}, "walltime": 20, "idleAfter": 1,
            "start": f"{PROGRAM} node --pilot -", "stop": f"{PROGRAM} down --node $MULLIGAN_PILOT",
        }  # fmt: skip
        worker = user.start("worker", "-f", user.file(group), until_said="Ready")
        command = f"case $MULLIGAN_ATTEMPT in 1) sleep 600;; 2) echo $$ >{user.folder}/pid; sleep 600; esac"
        [job] = user.submit({"jobs": [{"command": command}]})
        parents = psutil.Process(pid_in(user.folder / "pid")).parents()
        live = user.home.glob("pilots/*/groups/*/live/*/pilot.json")
        noted = max(live, key=lambda each: each.parent.name)
        until(lambda: '"running"' in noted.read_text())
        next(each for each in parents if "--pilot" in each.cmdline()).kill()
        worker.terminate()
        worker.wait()
        # Stands for a `start` that was cut short, which the next worker stops.
        noted.write_text(noted.read_text().replace('"running"', '"queued"'))
        user.start("worker", "-f", user.file(group), until_said="Ready")
        user("wait", job)
        until(lambda: not user.json("nodes")["groups"][0]["pilots"])


def exercise_cluster(folder, address):
    """Returns the agent's state of a pod that is being deleted."""
    with (
        mulligan_in(
            folder / "cluster", TEMPORAL_ADDRESS=address, MULLIGAN_POOL="pods", **shared_key(folder)
        ) as user,
        control_plane(user.folder) as plane,
        kubelet_of(plane, user.folder) as kubelet,
    ):
        kubelet.add_node("k")
        user.start("worker", until_said="Ready")
        config = plane.kubeconfig("agent", token=plane.token_of("mulligan", "agent"))
        user.start("node", "--kubernetes", "--kubeconfig", config, "--allow-unsigned", until_said="Ready")
        user("apply", "-f", user.file(CONFIG))
        user.submit(PODS)
        user("wait", "--set", "pods")
        [job] = user.submit("jobs: [{image: any, command: sleep 600}]")
        kubelet.stuck.add(until(lambda: kubelet.runs_of(job))[0].name)
        user("cancel", job)
        [file] = user.home.glob("clusters/*/*/pods/*.json")
        until(lambda: json.loads(file.read_text())["verdict"])
        return file.read_text().replace(str(user.home), "/var/lib/mulligan")


if __name__ == "__main__":
    target = Path(__file__).with_name(sys.argv[1])
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, bare_server(Path(scratch)) as server:
        exercise(Path(scratch), server, target)
    [only_part] = snapshot.save(busy_world().pool)
    (target / "pool.snapshot").write_bytes(only_part)
