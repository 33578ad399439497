"""One run: jobs are submitted and run while the faults fall, and then the evidence is gathered."""

import asyncio
import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random
from unittest.mock import patch

from chaos.checker import History, broken_promises, read_ledgers, succeeded_by_ledger
from chaos.cluster import CPUS, NODES, best_answer, cluster_in, patiently
from chaos.faults import UNTIL_GIVEN_UP, inflict, schedule
from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.client import Client, InputError, Job
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names

SCRIPT = Path(__file__).with_name("job.sh")
BATCH = 10
POLICY = {
    "kind": "RetryPolicy",
    "name": "default",
    "retryLimit": 20,
    "backoff": {"initialDelay": "200ms", "maxDelay": "1s"},
    "rules": [
        {"action": "Retry", "onCategory": "oom", "mutate": {"resources": {"memory": {"factor": 2}}}},
        {"action": "Retry", "onExitCodes": {"values": [75]}},
        {"action": "Retry", "onCategory": "internal"},
    ],
}
STRETCHY = {
    "kind": "RetryPolicy",
    "name": "stretchy",
    "extends": "default",
    "elasticMemory": {"settleAfter": 1},
}
GROWING = {"kind": "RetryPolicy", "name": "growing", "extends": "default", "growInPlace": True}
ELASTIC = {"retry_policy": "stretchy", "env": {"MAY_GROW": "1"}}
ON_PILOTS = {
    "node_selector": {"mulligan/group": "pilot"},
    "tolerations": [{"key": "pilot", "operator": "Exists"}],
}
GROWS = ELASTIC | {"retry_policy": "growing"}


@dataclass
class Evidence:
    acknowledged: list
    ledgers: Path
    histories: dict
    leftovers: list
    faults: Counter
    loses_nodes: bool

    def broken_promises(self):
        broken = broken_promises(
            self.acknowledged, read_ledgers(self.ledgers), self.histories, self.leftovers
        )
        if not self.loses_nodes and (lost := self.figures()["leases expired"]):
            broken.append(
                ("budget", f"{lost} attempts were given up, though only Temporal was ever away for long")
            )
        return broken

    def figures(self):
        ledgers = read_ledgers(self.ledgers)
        attempts = [
            (job, each) for job, history in self.histories.items() for each in history.record.attempts
        ]
        expired = [(job, each) for job, each in attempts if each.subcategory == "lease-expired"]
        return Counter(
            {
                "jobs": len(self.acknowledged),
                "of them in packs": sum(each.is_packed for each in self.histories.values()),
                "faults": self.faults.total(),
                "attempts": len(attempts),
                "of them elastic": sum(each.is_elastic for _, each in attempts),
                "grown in place": sum(bool(each.grew_from_bytes) for _, each in attempts),
                "paused and resumed": sum(bool(each.paused_seconds) for _, each in attempts),
                "OOMs": sum(each.category == "oom" for _, each in attempts),
                "preemptions": sum(each.subcategory == "preempted" for _, each in attempts),
                "moved from a pilot": sum(
                    each.subcategory == "drained" and each.node.startswith("pilot") for _, each in attempts
                ),
                "leases expired": len(expired),
                "late results ignored": sum(
                    succeeded_by_ledger(each, ledgers.get(job, [])) for job, each in expired
                ),
            }
        )


def workload(random, size, ledgers, longest):
    """The longest jobs outlast a lease, so that a node which failed to pause one would be caught."""

    def job(seconds=0, failures=0, mebibytes=0, **fields):
        command = [SCRIPT, ledgers, f"{seconds:.2f}" if seconds else "0", str(failures), str(mebibytes)]
        return Job(command, name="chaos", memory="16Mi", client_id=str(len(jobs)), **fields)

    jobs, made = [], 0
    kinds = [
        (45, job),
        (7, lambda: job(random.uniform(0, 4), random.randint(0, 1), random.choice([0, 40]), **ELASTIC)),
        (3, lambda: job(random.uniform(0, 3), 0, 40, replicas=2, **ELASTIC)),
        (4, lambda: job(random.uniform(0, 4), 0, 40, **GROWS)),
        (
            7,
            lambda: job(
                random.uniform(2, 6), random.randint(0, 1), replicas=random.choice([1, 1, 3]), **ON_PILOTS
            ),
        ),
        (12, lambda: job(random.uniform(0, 4))),
        (
            6,
            lambda: job(
                random.uniform(3, 8), cpu=CPUS, replicas=random.randint(1, 2), priority=5, preemptible=True
            ),
        ),
        (10, lambda: job(failures=random.randint(1, 2))),
        (8, lambda: job(mebibytes=20)),
        (8, lambda: job(random.uniform(0, 3), random.randint(0, 1), replicas=random.randint(2, 3))),
        (4, lambda: job(longest, cpu=0, replicas=random.randint(1, 2))),
        (1, lambda: job(longest, cpu=0, keep_running_offline=True)),
        (2, lambda: job(failures=random.randint(0, 1), array=min(10, size - made), max_parallel=4)),
        (
            2,
            lambda: job(
                random.choice([0, random.uniform(0, 1)]),
                random.choice([0, 0, 1]),
                array=min(24, size - made),
                pack=random.choice([8, "auto"]),
            ),
        ),
    ]
    while made < size:
        jobs.append(random.choices([make for _, make in kinds], [weight for weight, _ in kinds])[0]())
        made += jobs[-1].array or 1
    return jobs


async def _submit(client, jobs, seconds):
    """Over the whole time of the faults. A batch that fails is sent again, as its clientIds allow."""
    acknowledged, began = {}, time.monotonic()
    for first in range(0, len(jobs), BATCH):
        await asyncio.sleep(began + seconds * first / len(jobs) - time.monotonic())
        batch = jobs[first : first + BATCH]
        acknowledged |= zip(
            await patiently(lambda batch=batch: client.submit_many(batch)), batch, strict=True
        )
    return acknowledged


async def history_of(client, job):
    try:
        history = History(await patiently(lambda: client.get(job)))
    except InputError:
        return None
    if found := await client._jobs.packs.find(job):
        history.is_packed = True
        history.lost_with_pack = {
            each.node for each in found.pack.attempts if each.subcategory == "lease-expired"
        }
    run, decode = (
        None if await rpc.describe(client.temporal, job) else "",
        client.temporal.data_converter.decode,
    )
    while run != "":
        events = (await client.temporal.get_workflow_handle(job, run_id=run).fetch_history()).events
        for event in events:
            done = event.activity_task_completed_event_attributes
            call = events[done.scheduled_event_id - 1].activity_task_scheduled_event_attributes
            if done.scheduled_event_id and call.activity_type.name == names.RUN_ATTEMPT_ACTIVITY:
                [request], outcome = await decode(call.input.payloads), await decode(done.result.payloads)
                if any(outcome):
                    history.outcomes.append((request["id"]["number"], request["id"]["rank"]))
        run = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return history


async def leftovers_in(cluster, pool):
    nodes = await pool.nodes()
    held = [
        f"node {node.name} is {node.state} with {node.used}"
        for node in nodes
        if node.state != "Ready" or set(node.used.values()) != {"0"}
    ]
    if len(nodes) != len(cluster.nodes):
        held.append("the pool has forgotten a node")
    held += [f"job set {each.job_set_id} is still in the pool" for each in await pool.job_sets()]
    held += [
        f"{path.name} is still live on its node"
        for path in cluster.folder.glob("node-*/home/nodes/*/*/live/*.json")
    ]
    held += [f"node {node.name} has elastic bookings" for node in nodes if node.elastic]
    held += [f"pilot {name} still runs" for name in cluster.pilots()]
    return held + [f"supervisor {each.pid} still runs" for each in cluster.supervisors()]


async def trial(folder, seed, *, jobs, faults, lease, loses_nodes, patience=300):
    random, ledgers = Random(seed), folder / "ledgers"
    async with cluster_in(folder, has_pilots=True) as cluster:
        client, pool = Client(cluster.temporal, pool="default"), PoolClient(cluster.temporal, "default")
        settings = {
            "kind": "Settings",
            "nodeLostAfter": lease,
            "preemptAfter": 1,
            "quarantine": {"afterJobs": 0},
        }
        await patiently(lambda: client.apply(settings, POLICY, STRETCHY, GROWING))
        await patiently(pool.nodes, lambda nodes: len(nodes) == len(NODES))
        plan = schedule(random, faults, lease, loses_nodes=loses_nodes)
        work = workload(random, jobs, ledgers, lease + UNTIL_GIVEN_UP + 5)
        with patch.dict(os.environ, MULLIGAN_KEY_FILE=str(cluster.key)):
            submitted, *done = await asyncio.gather(
                _submit(client, work, plan[-1].at),
                *(inflict(cluster, fault, random) for fault in plan),
            )
            # This needs every cpu of the fleet, so it runs only if none has leaked.
            whole = Job(
                [SCRIPT, ledgers, "0", "0", "0"],
                cpu=CPUS,
                memory="16Mi",
                replicas=len(NODES),
                priority=1,
                client_id="whole",
            )
            submitted[await patiently(lambda: client.submit(whole))] = whole
        give_up = time.monotonic() + patience
        for job in submitted:
            await best_answer(
                lambda job=job: rpc.is_open(cluster.temporal, job),
                lambda is_open: not is_open,
                give_up - time.monotonic(),
            )
        acknowledged = [
            each
            for job, spec in submitted.items()
            for each in ([names.index_id(job, index) for index in range(spec.array)] if spec.array else [job])
        ]
        histories = await for_each(acknowledged, lambda job: history_of(client, job))
        return Evidence(
            acknowledged,
            ledgers,
            {job: history for job, history in zip(acknowledged, histories, strict=True) if history},
            await best_answer(lambda: leftovers_in(cluster, pool), lambda held: not held, patience / 2),
            Counter(fault.kind for fault, was_done in zip(plan, done, strict=True) if was_done),
            loses_nodes,
        )
