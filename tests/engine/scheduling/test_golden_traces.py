"""Who starts where and when, for mixed workloads. Run with UPDATE_GOLDEN=1 to accept a change.

A change here also changes how stored pool histories replay, so it needs `workflow.patched`.
"""

import os
import random
from pathlib import Path

import pytest

from mulligan.engine.spec.node import Taint, Toleration
from support.fleets import SchedulerRig
from support.specs import GI, node, shape

ON_GPUS = {"tolerations": (Toleration(key="gpu", operator="Exists"),)}
WORKLOADS = {
    "teams": (
        [node("a"), node("b", cpu=4, memory="16Gi")],
        ["{kind: Queue, name: lab, maxResources: {cpu: 8}}", "{kind: Queue, name: web, priorityFactor: 2}"],
        {"lab.x": [shape(), shape(memory=3 * GI)], "lab.y": [shape(cpu=2)], "web": [shape(), shape(cpu=3)]},
    ),
    "gpus_and_gangs": (
        [node("a", cpu=4), node("b", cpu=4), node("g", gpu=4, taints=[Taint(key="gpu")])],
        ["{kind: Settings, reserveAfter: 15s}"],
        {
            "train": [shape(gpu=1, **ON_GPUS), shape(gpu=2, replicas=2, **ON_GPUS)],
            "prep": [shape(), shape(), shape(cpu=2, replicas=3)],
        },
    ),
    "backoff": (
        [node("a", cpu=6)],
        [
            "{kind: Settings, reserveAfter: 20s}",
            "{kind: Queue, name: bulk, properties: {application.unschedasks.backoff: 3}}",
        ],
        {"bulk": [shape(), shape(cpu=6)], "quick": [shape()]},
    ),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_decisions_match_the_golden_trace(name):
    nodes, documents, shapes = WORKLOADS[name]
    simulation, draw = SchedulerRig(nodes, *documents), random.Random(name)

    def submit():
        queue, job_set, priority = draw.choice(list(shapes)), draw.choice("st"), draw.choice([0, 0, 1])
        wanted = draw.choice(shapes[queue])
        job = f"{queue}/{job_set}/{simulation.now} (priority {priority}, {wanted.describe()})"
        simulation.submit(job, wanted, draw.randint(5, 25), queue, job_set, priority)

    simulation.run(50, submit)
    simulation.run(900)
    assert len(simulation.started) == 50
    golden, trace = Path(__file__).with_name("golden") / f"{name}.txt", "\n".join(simulation.trace) + "\n"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(trace)
    assert trace == golden.read_text()
