"""A seeded schedule of faults, and how each is done."""

import asyncio
import shutil
import signal
from contextlib import suppress
from typing import NamedTuple

import psutil
from temporalio.service import RPCError

from chaos.cluster import NODES, best_answer
from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.pool.revision import REVISION
from support.pools import poison
from support.releases import changed_release

AGENTS, WORKERS = [f"node-{node}" for node in NODES], ["worker-1", "worker-2"]
EVERYTHING = ["server", *WORKERS, *AGENTS]
SECONDS_APART = 5.0
# A job makes a last call to its node, before it gives the attempt up.
UNTIL_GIVEN_UP = 20
_WAIT_FOR_A_PILOT = 30


class Fault(NamedTuple):
    at: float
    kind: str
    targets: list[str]
    seconds: float


def schedule(random, count, lease, *, loses_nodes):
    """A deck is dealt, so that every kind comes up. Temporal's outages outlast the lease, and others if `loses_nodes`."""

    outage = lease + 10

    def deck():
        agent, worker = [random.choice(AGENTS)], [random.choice(WORKERS)]
        long = lease + UNTIL_GIVEN_UP if loses_nodes else 8
        cards = [
            ("kill", ["server"], 2),
            ("kill", EVERYTHING, 2),
            ("freeze", ["server"], 4),
            (random.choice(["kill", "freeze", "cut"]), WORKERS, 4),
            (random.choice(["kill", "stop", "freeze", "cut"]), worker, long),
            (random.choice(["kill", "freeze"]), ["server"], outage),
            ("cut", [*AGENTS, *WORKERS], outage),
            ("cut", [random.choice(AGENTS)], long),
            ("terminate-pool", [], 0),
            ("wedge-pool", [], 0),
            ("upgrade", [*AGENTS, *WORKERS], 0),
            ("wipe" if loses_nodes else "cut", [random.choice(AGENTS)], 0),
            *(
                (kind, [random.choice(AGENTS)], random.choice([2, long]))
                for kind in ("kill", "stop", "freeze", "cut")
            ),
            (random.choice(["kill", "freeze", "cut"]), agent, long),
            ("kill-supervisor" if loses_nodes else "cut", [random.choice(AGENTS)], random.choice([0, long])),
        ]
        return random.sample(cards, len(cards))

    dealt = []
    while len(dealt) < count:
        dealt += deck()
    faults, at = [], 0.0
    for kind, targets, seconds in dealt[:count]:
        # The end of another fault would bring Temporal back early, so an outage has its time to itself.
        is_outage = seconds == outage
        if is_outage:
            at = max((each.at + each.seconds + 2 for each in faults), default=at + SECONDS_APART)
        faults.append(Fault(at + random.random() * SECONDS_APART, kind, targets, seconds))
        at += SECONDS_APART + seconds * is_outage
    # A pilot that is killed outright is a lost node, since no Slurm is there to tell of it.
    endings = ["end-pilot", "kill-pilot" if loses_nodes else "end-pilot"]
    of_pilots = [Fault(random.random() * at, endings[number % 2], [], 0) for number in range(count // 3)]
    return sorted(faults + of_pilots)


async def inflict(cluster, fault, random):
    """Returns False if there was nothing to hurt."""
    await asyncio.sleep(fault.at)
    components = [cluster.components[name] for name in fault.targets]
    match fault.kind:
        case "terminate-pool":
            with suppress(RPCError):
                await cluster.temporal.get_workflow_handle(names.pool_id("default")).terminate()
                return True
            return False
        case "wedge-pool":
            with suppress(RPCError):
                return await rpc.tell_pool(cluster.temporal, "default", [poison(f"poison-{fault.at}")])
            return False
        case "upgrade":
            revision = REVISION + 1 + len(list(cluster.folder.glob("release-*")))
            release = changed_release(cluster.folder / f"release-{revision}", revision=revision)
            for component in components:
                await component.upgrade(release)
        case "end-pilot" | "kill-pilot":
            if not (busy := await best_answer(lambda: _busy_pilots(cluster), bool, _WAIT_FOR_A_PILOT)):
                return False
            for process in busy[0]:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGTERM if fault.kind == "end-pilot" else signal.SIGKILL)
        case "wipe":
            if not cluster.supervisors(fault.targets[0][-1]):
                return False
            for jobs in cluster.folder.glob(f"{fault.targets[0]}/home/nodes/*/*/jobs"):
                shutil.rmtree(jobs, ignore_errors=True)
        case "kill-supervisor":
            # With time down, the agent dies too, and nobody is left to clean up.
            if not (supervisors := cluster.supervisors(fault.targets[0][-1])):
                return False
            await asyncio.gather(
                _down(components if fault.seconds else [], signal.SIGKILL, fault.seconds), _kill(supervisors)
            )
        case "kill" | "stop":
            await _down(components, signal.SIGKILL if fault.kind == "kill" else signal.SIGTERM, fault.seconds)
        case "freeze":
            for component in components:
                component.signal(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            for component in components:
                component.signal(signal.SIGCONT)
        case "cut":
            for component in components:
                component.cable.whole.clear()
            await asyncio.sleep(fault.seconds)
            for component in components:
                if random.random() < 0.5:
                    component.cable.reset()
                component.cable.whole.set()
    return True


async def _busy_pilots(cluster):
    def has_job(processes):
        with suppress(psutil.Error):
            return any("job.sh" in each.name() for each in processes)

    return list(filter(has_job, cluster.pilots().values()))


async def _kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


async def _down(components, number, seconds):
    for component in components:
        component.is_held = True
        component.signal(number)
    await asyncio.sleep(seconds)
    for component in components:
        component.is_held = False
