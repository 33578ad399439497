"""Pools to test with, and what must be the same in a restored one."""

import asyncio

from temporalio import activity

from mulligan.activities.control.pool import PoolActivities
from mulligan.engine.pool.messages import Ask, Delivery, NodeUpdate, Receipt
from mulligan.engine.retry.round import plan_now
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.node import NodeSpec
from support.specs import shape


def summary(pool):
    scheduler = pool.scheduler
    return (
        {job: (each.priority, each.age, each.since, each.preempted, each.set_group.group.key, each.set_group.job_set.backoff_deadline) for job, each in scheduler.backlog.waiters.items()},
        [(each.waiter.job, {held.name: count for held, count in each.nodes.items()}) for each in scheduler.reservations.values()],
        {name: (each.spec, each.away_since, each.spec and each.cordoned) for name, each in scheduler.fleet.nodes.items()},
        {job: {held.name: count for held, count in each.nodes.items()} for job, each in scheduler.preemptor.claims.items()}, scheduler.preemptor.stopping,
        scheduler.bookings, pool.last_seen, pool.remembered, pool.answers.unsent, pool.cancellations.unsent, pool.learned.templates, pool.nodes.gone, pool.rejected, pool.learner.coolable.keys() & scheduler.backlog.waiters.keys(), pool.rounds.failures, pool.config,
    )  # fmt: skip


def four_byte_text(draw, characters):
    """Random, so that it does not compress."""
    return "".join(map(chr, draw.choices(range(0x20000, 0x2A000), k=characters)))


def labelled_node(draw, number, labels=100):
    """About as a large Kubernetes node is labelled, but with values that no two nodes share."""
    values = {f"feature.node.example.com/label-{each}": draw.randbytes(24).hex() for each in range(labels)}
    spec = NodeSpec(name=f"node-{number:04}", resources={"cpu": 25, "memory": "64Gi"}).but(labels=values)
    return NodeUpdate(
        sequence=1,
        state="up",
        spec=spec,
        address=f"node-{number:04}.example.com",
        agent=draw.randbytes(8).hex(),
    )


def ask_of(job, number=0, **fields):
    common = {
        "sequence": 1_800_000_000_000 + number,
        "attempt": 1,
        "queue": "default",
        "job_set": "s",
        "priority": 0,
    }
    return Ask(**common | {"job": job, "shape": shape(), "age": 1_800_000_000_000_000 + number} | fields)


def settle(pool, now=0):
    """Steps until the pool is idle, and returns its answers."""
    answers = []
    while (
        (todo := pool.step(now)).deliver
        or todo.deliver_slowly
        or todo.start_round
        or pool.scheduler.pass_unfinished
    ):
        answers += todo.deliver + todo.deliver_slowly
        if todo.start_round:
            pool.round_finished(plan_now(todo.start_round, pool.scheduler.view()), now)
        pool.delivered(Receipt())
        pool.delivered(Receipt(), slowly=True)
    return answers


def poison(name):
    """An ask that passes validation, and that the pool fails on when it places it."""
    return ask_of(name, job_set=name, shape=Shape(resources={"cpu": 0}), priority=-1)


class NoJobs(PoolActivities):
    """The asks have no workflows behind them, so answers are collected here."""

    def __init__(self, client):
        super().__init__(client)
        self.answers = asyncio.Queue()

    @activity.defn
    async def deliver(self, delivery: Delivery) -> Receipt:
        for answer in delivery.answers:
            self.answers.put_nowait(answer)
        return Receipt()

    @activity.defn
    async def find_gone(self, jobs: list[str]) -> list[str]:
        return []
