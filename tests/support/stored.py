"""A pool with something in every part of its state."""

from support.specs import load
from support.world import World

SETUP = """
    {kind: Settings, reserveAfter: 2s, roundInterval: 1h}
    ---
    {kind: Node, name: a, resources: {cpu: 4, memory: 4Gi, gpu: 2}}
    ---
    {kind: RetryPolicy, name: default, retryLimit: 9, defaultAction: Retry, learnMemory: true, cooldown: {afterFailures: 2}}
    ---
    {kind: Queue, name: lab.x, properties: {application.unschedasks.backoff: 2}}
    ---
    jobs:
      - {name: long, command: x, resources: {gpu: 1}, priority: -1}
      - {name: failing, command: x, resources: {cpu: 0}, priority: -1}
      - {name: quick, command: x, resources: {cpu: 3}, priority: -1}
      - {name: big, command: x, resources: {cpu: 4}}
      - {name: passer, command: x, resources: {cpu: 3}}
    ---
    queue: lab.x
    jobSetId: wide
    jobs:
      - {name: wide0, command: x, resources: {cpu: 4}}
      - {name: wide1, command: x, resources: {cpu: 4}}
"""
SECONDS = {"failing": 1, "quick": 3}


def busy_world():
    world = World(
        load(SETUP),
        lambda request: ("exited", int(request.spec.name == "failing"), SECONDS.get(request.spec.name, 999)),
    )
    for _ in range(12):
        world.tick()
    return world
