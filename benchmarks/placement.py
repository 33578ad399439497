"""The placement engine alone. Every comparison is between figures of one run.

usage: python benchmarks/placement.py
"""

import gc
import random
import statistics
import time

from mulligan.engine.scheduling.bookings import Booking, Placement
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec

JOBS, NODES, SHAPES = 50_000, 2_000, 50
REPEATS = 9
MOST_RATIO = 1.5
MOST_FOR_IDLE_PREEMPTION, MOST_FOR_VICTIMS = 1.1, 3
QUEUES = ["lab.vision", "lab.speech", "web", "batch"]
GIB = 1 << 30
ZONES = ["east", "west"]


def shape(number):
    resources = {"cpu": 500 * (1 + number % 5), "memory": (1 + number // 5) * GIB // 2}
    return Shape(
        resources=resources | ({"gpu": 1} if number % 25 == 0 else {}),
        selector={"zone": ZONES[number % 2]} if number % 3 == 0 else {},
    )


def fleet(nodes):
    scheduler = Scheduler(Config())
    for number in range(nodes):
        resources = {
            "cpu": 48 + 16 * (number % 3),
            "memory": f"{192 + number % 7}Gi",
            "gpu": 8 if number % 5 == 0 else 0,
        }
        spec = NodeSpec(name=f"n{number}", resources=resources, labels={"zone": ZONES[number % 2]})
        scheduler.set_node(spec.name, spec)
    return scheduler


def submit(scheduler, jobs, shapes):
    draw, asks = random.Random(0), []
    for number in range(jobs):
        asks.append((f"j{number}", draw.choice(QUEUES), f"s{draw.randrange(5)}", draw.choice(shapes)))
        scheduler.add(*asks[-1], draw.randrange(10), number, 0)
    return asks


def timed(work):
    gc.collect()
    began = time.process_time()
    work()
    return time.process_time() - began


def place_all(scale):
    scheduler, jobs = fleet(NODES // scale), JOBS // scale
    submit(scheduler, jobs, list(map(shape, range(SHAPES))))
    seconds = timed(lambda: scheduler.place(0, 10**9))
    assert len(scheduler.bookings) == jobs
    return seconds / jobs


def refill(scale):
    """A full fleet with as many jobs waiting, where jobs end ten at a time and others take their room."""
    scheduler, draw = fleet(NODES // scale // 2), random.Random(2)
    submit(scheduler, JOBS // scale * 2, list(map(shape, range(SHAPES))))
    scheduler.place(0, 10**9)
    ending, placed = draw.sample(list(scheduler.bookings), 1_000), []

    def work():
        for first in range(0, len(ending), 10):
            for job in ending[first : first + 10]:
                scheduler.remove(job)
            placed.extend(scheduler.place(1, 10**9))

    return timed(work) / len(placed)


def changes(scale):
    scheduler, draw = fleet(1), random.Random(1)
    asks = submit(scheduler, JOBS // scale, list(map(shape, range(SHAPES))))
    return scheduler, [
        (asks[number], draw.randrange(10), number) for number in draw.choices(range(len(asks)), k=5_000)
    ]


def reprioritize(scale):
    scheduler, moves = changes(scale)
    return timed(lambda: [scheduler.add(*ask, priority, age, 0) for ask, priority, age in moves]) / len(moves)


def top_of_a_set():
    """What it costs to know a job set's most urgent priority after a change: by histogram, and by rescan."""
    scheduler, moves = changes(1)
    job_set = next(iter(scheduler.backlog.job_sets.values()))
    waiters = [each for each in scheduler.backlog.waiters.values() if each.set_group.job_set is job_set]
    rescan = timed(lambda: [min(each.priority for each in waiters) for _ in range(200)]) / 200
    priorities = [each.priority for each in waiters]

    def move_all():
        for number, (_, priority, _) in enumerate(moves):
            place = number % len(priorities)
            job_set.priorities.move(priorities[place], priority)
            priorities[place] = priority

    return timed(move_all) / len(moves), rescan, len(waiters)


def one_pass(unplaceable):
    """One job ends and one is placed, beside jobs that need a licence that is taken."""
    scheduler = fleet(NODES)
    server = NodeSpec(name="licences", resources={"cpu": 8, "memory": "64Gi", "licence": 1})
    scheduler.set_node(server.name, server)
    blocked = [
        Shape(resources={"cpu": 1000, "memory": (1 + number) * GIB, "licence": 1}) for number in range(SHAPES)
    ]
    submit(scheduler, unplaceable + 1, blocked)
    scheduler.place(0, 10**9)
    assert len(scheduler.backlog.waiters) == unplaceable
    small = shape(1)

    def work():
        for number in range(2_000):
            scheduler.add("passer", "web", "s", small, 0, number, 0)
            assert len(scheduler.place(1, 10**9)) == 1
            scheduler.remove("passer")

    return timed(work) / 2_000


def full_fleet(nodes, *, preemptible):
    """Each node is full, of jobs that started at different times."""
    scheduler = fleet(nodes)
    for second, node in enumerate(list(scheduler.fleet.nodes.values())):
        for slot in range(8):
            asked = Shape(resources={"cpu": node.spec.resources["cpu"] // 8, "memory": GIB})
            placements = (Placement(node.name),)
            job = f"{node.name}-{slot}"
            scheduler.recover(
                Booking(
                    job,
                    "web",
                    "s",
                    asked.resources,
                    placements,
                    (second + slot) % 97,
                    priority=5,
                    preemptible=preemptible,
                )
            )
    return scheduler


def choose_victims(nodes):
    scheduler, urgent = full_fleet(nodes, preemptible=True), Shape(resources={"cpu": 12_000, "memory": GIB})
    for number in range(20):
        scheduler.add(f"urgent{number}", "web", "s", urgent, 0, number, 100)
    scheduler.place(100, 10**9)
    seconds = timed(lambda: scheduler.place(200, 10**9))
    assert len(scheduler.preemptor.claims) == 20
    return seconds / 20


def pass_with_nothing_to_preempt(has_preemption):
    """Five passes a second. In each, a job ends and another takes its room. None outranks any."""
    scheduler = full_fleet(NODES, preemptible=has_preemption)
    shapes = [
        Shape(resources={"cpu": 6_000, "memory": GIB + number}, preemptible=has_preemption)
        for number in range(SHAPES)
    ]
    for number in range(5_000):
        scheduler.add(f"j{number}", "web", "s", shapes[number % SHAPES], 5, number, 0)
    scheduler.place(100, 10**9)
    if not has_preemption:
        scheduler.preemptor.count = scheduler.preemptor.search = lambda *_: None

    def work():
        for number, job in enumerate(ending):
            scheduler.remove(job)
            assert scheduler.place(101 + number / 5, 10**9)

    ending = list(scheduler.bookings)[:500]
    seconds = timed(work)
    assert not scheduler.preemptor.stopping
    return seconds / len(ending)


def in_turn(measure, *arguments):
    """Medians of runs that alternate, so that a noisy moment falls on both sides."""
    runs = [[measure(each) for each in arguments] for _ in range(REPEATS)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def report(title, first, second):
    print(f"{title:<58} {first * 1e6:8.1f} µs {second * 1e6:8.1f} µs   ratio {first / second:.3f}")
    return first / second


def main():
    full, tenth = in_turn(place_all, 1, 10)
    print(f"{JOBS:,} jobs of {SHAPES} shapes on {NODES:,} nodes: {1 / full:,.0f} placements a second")
    ratios = [
        report("A placement: full size, a tenth", full, tenth),
        report("A placement on a full fleet: full size, a tenth", *in_turn(refill, 1, 10)),
        report("A priority change: full size, a tenth", *in_turn(reprioritize, 1, 10)),
    ]
    histogram, rescan, size = top_of_a_set()
    report(f"The top priority of a set of {size:,}: histogram, rescan", histogram, rescan)
    report(f"A pass: {JOBS:,} unplaceable jobs, none", *in_turn(one_pass, JOBS, 0))
    idle = report(
        "A pass with nothing to preempt: with preemption, without",
        *in_turn(pass_with_nothing_to_preempt, True, False),
    )
    victims = report(
        f"Choosing victims: {NODES:,} full nodes, a tenth", *in_turn(choose_victims, NODES, NODES // 10)
    )
    if idle > MOST_FOR_IDLE_PREEMPTION or victims > MOST_FOR_VICTIMS:
        raise SystemExit("Preemption costs too much.")
    if max(ratios) > MOST_RATIO:
        raise SystemExit(f"A cost grew more than {MOST_RATIO} times with ten times the size.")


if __name__ == "__main__":
    main()
