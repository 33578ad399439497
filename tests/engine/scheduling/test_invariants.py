"""A seeded random walk over the pool's every entry point, with a full rescan after each step."""

import random
from collections import Counter
from itertools import count

from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    Ask,
    CancelSet,
    Configured,
    Failed,
    Idle,
    NodeUpdate,
    Receipt,
    Running,
)
from mulligan.engine.retry.round import plan_now
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.spec.config import Change
from mulligan.engine.spec.queue import lineage
from support.failures import failed_attempt
from support.invariants import check_scheduler
from support.pools import summary
from support.specs import GI, config_of, node, shape
from support.world import restored

CONFIG = config_of("""
    {kind: Settings, reserveAfter: 8s, preemptAfter: 3s, forgetNodesAfter: 20s}
    ---
    {kind: Queue, name: lab, maxResources: {cpu: 7, gpu: 2}}
    ---
    {kind: Queue, name: lab.y, preemptible: true}
    ---
    {kind: Queue, name: lab.x, properties: {application.unschedasks.backoff: 3, application.unschedasks.backoff.delay: 5s}}
""")
NODES = [node("a", cpu=4), node("b", cpu=4, labels={"zone": "east"}), node("g", cpu=6, gpu=3)]
SHAPES = [shape(), shape(), shape(memory=GI), shape(cpu=4), shape(gpu=1), shape(gpu=2), shape(replicas=3), shape(cpu=99),
          shape(selector={"zone": "east"}), shape(avoid=("a",)), shape(rather_avoid=("g",)),
          shape(replicas=2, one_per_node=True), shape(excluded_nodes={"b"})]  # fmt: skip
QUEUES = ["default", "lab", "lab.x", "lab.y"]


class Walk:
    def __init__(self, seed, reached):
        self.random, self.reached = random.Random(seed), reached
        self.pool, self.now, self.numbers = PoolMachine("p", CONFIG), 1000.0, count(1)
        self.asks = {}
        # The jobs that should be waiting or running, kept without the pool's help.
        self.present = set()
        for spec in NODES:
            self.handle(NodeUpdate(sequence=next(self.numbers), state="up", spec=spec))

    @property
    def scheduler(self):
        return self.pool.scheduler

    def handle(self, message):
        self.pool.handle(message, self.now)

    def pick(self, jobs):
        return self.random.choice(sorted(jobs)) if jobs else None

    def ask(self, job, **changes):
        self.asks[job] = self.asks[job].but(sequence=next(self.numbers), **changes)
        self.present.add(job)
        self.handle(self.asks[job])

    def add(self):
        age, choose = next(self.numbers), self.random.choice
        job = f"j{age}"
        self.asks[job] = Ask(
            job=job,
            sequence=0,
            attempt=1,
            queue=choose(QUEUES),
            job_set=choose("st"),
            shape=choose(SHAPES),
            priority=choose([0, 0, 1, 2]),
            age=age,
            preemptible=choose([None, None, True, True, False]),
        )
        self.ask(job)

    def replace(self):
        if job := self.pick(self.scheduler.backlog.waiters):
            job_set = self.scheduler.backlog.waiters[job].set_group.job_set
            top = job_set.priorities.top
            self.ask(job, priority=self.random.choice([-1, 0, 1, 3]))
            self.reached["a replacement emptied the top band"] += job_set.priorities.top > top

    def place(self):
        self.now += self.random.choice([0, 1, 4])
        scheduler = self.scheduler
        before = set(scheduler.bookings)
        reserved = {each.waiter.job for each in scheduler.reservations.values()}
        deadlines = {
            each: each.backoff_deadline
            for each in scheduler.backlog.job_sets.values()
            if each.backoff_deadline
        }
        known = sum(bool(each.spec) for each in scheduler.fleet.nodes.values())
        claims, victims = set(scheduler.preemptor.claims), set(scheduler.preemptor.stopping)
        todo = self.pool.step(self.now)
        self.reached["a claim was met"] += len(claims & scheduler.bookings.keys())
        told = {each.job: each.preempted_by for each in (*todo.deliver, *self.pool.answers.unsent.values()) if each.kind == "drain"}  # fmt: skip
        for victim in scheduler.preemptor.stopping.keys() - victims:
            self.check_victim(victim, told[victim])
        self.check_claims_make_room(scheduler.preemptor.claims.keys() - claims)
        for job in scheduler.bookings.keys() - before:
            self.check_grant(scheduler.bookings[job])
        self.check_nothing_that_fits_waits()
        self.check_no_backoff_is_overdue()
        self.reached["a reservation was met"] += len(reserved & scheduler.bookings.keys())
        self.reached["a backoff ended"] += any(
            each.backoff_deadline != deadline for each, deadline in deadlines.items()
        )
        self.reached["a node was forgotten"] += (
            sum(bool(each.spec) for each in scheduler.fleet.nodes.values()) < known
        )
        if todo.start_round:
            self.pool.round_finished(plan_now(todo.start_round, scheduler.view()), self.now)
        for answer in [*todo.deliver, *todo.deliver_slowly, *self.pool.answers.unsent.values()]:
            if (
                answer.kind == "unschedulable"
                and answer.attempt == self.asks[answer.job].attempt
                and answer.job not in self.pool.last_seen
            ):
                self.reached["a shape was refused"] += 1
                self.present.discard(answer.job)
        self.pool.delivered(Receipt())
        self.pool.delivered(Receipt(), slowly=True)

    def check_grant(self, booking):
        wanted = self.asks[booking.job].shape
        for placement in booking.placements:
            host = self.scheduler.fleet.nodes[placement.node]
            used = Counter()
            for job, replicas in host.jobs.items():
                used.update(
                    {
                        resource: amount * replicas
                        for resource, amount in self.scheduler.bookings[job].resources.items()
                    }
                )
            assert (
                host.is_open
                and placement.node not in wanted.avoid
                and wanted.selector.items() <= host.spec.labels.items()
            )
            assert all(used[resource] <= host.spec.resources[resource] for resource in booking.resources)
            assert all(host.gpus_in_use.count(gpu) == 1 and gpu < 3 for gpu in placement.gpus)
        for queue in (self.scheduler.queues.branches[name] for name in lineage(booking.queue)):
            assert all(
                queue.used[resource] <= most
                for resource, most in queue.limit.items()
                if resource in booking.resources
            )

    def check_victim(self, victim, taker):
        victim, taker = self.asks[victim], self.asks[taker]
        assert victim.preemptible or (victim.preemptible is None and victim.queue == "lab.y")
        assert victim.queue != taker.queue or victim.priority > taker.priority
        assert self.now - self.scheduler.backlog.waiters[taker.job].since >= 3
        self.reached[f"a victim was of {'the same' if victim.queue == taker.queue else 'another'} queue"] += 1
        self.reached["a gang was a victim"] += victim.shape.replicas > 1

    def check_claims_make_room(self, jobs):
        scheduler = self.scheduler
        for job, host in [(one, at) for one in jobs for at in scheduler.preemptor.claims[one].nodes]:
            needed = Counter()
            for staying in host.jobs.keys() - scheduler.preemptor.stopping.keys():
                needed.update(scheduler.bookings[staying].resources_on(host.name))
            for claim in scheduler.preemptor.claims.values():
                needed.update(
                    {each: amount * claim.nodes.get(host, 0) for each, amount in claim.held.items()}
                )
            assert all(needed[each] <= host.spec.resources[each] for each in self.asks[job].shape.resources)

    def give_way(self):
        if job := self.pick(self.scheduler.preemptor.stopping):
            self.ask(job, attempt=self.asks[job].attempt + 1)

    def check_nothing_that_fits_waits(self):
        for group in self.scheduler.backlog.groups.values():
            wanted = group.shape
            hosts = [
                each
                for each in self.scheduler.fleet.nodes.values()
                if each.is_open and wanted.selector.items() <= each.spec.labels.items()
            ]
            room = sum(
                min(copies(wanted.resources, each.free), wanted.most_per_node)
                for each in hosts
                if each.name not in (*wanted.avoid, *wanted.rather_avoid, *wanted.excluded_nodes)
            )
            assert room < wanted.replicas or not group.ready or any(group.queue.short_of(group.total))

    def check_no_backoff_is_overdue(self):
        for job_set in self.scheduler.backlog.job_sets.values():
            threshold = job_set.queue.backoff[0]
            if threshold and job_set.backoff_deadline is None:
                without_node = sum(
                    len(each.heap)
                    for group, each in job_set.set_groups.items()
                    if not self.scheduler._is_over_limit(group)
                )
                assert without_node < threshold

    def hand_back(self):
        if job := self.pick(self.scheduler.bookings):
            self.ask(job, attempt=self.asks[job].attempt + 1)

    def hand_back_after_removal(self):
        if job := self.pick(self.pool.remembered.keys() - self.present):
            self.reached["a stale ask came after removal"] += 1
            self.handle(self.asks[job])

    def recover_as_running(self):
        if (job := self.pick(self.scheduler.backlog.waiters)) and (ask := self.asks[job]).shape.resources[
            "cpu"
        ] == 1000:
            self.reached["a waiting job turned out to run"] += 1
            placements = (Placement(self.random.choice(["a", "b", "stranger"])),) * ask.shape.replicas
            self.handle(
                Running(
                    job=job,
                    sequence=next(self.numbers),
                    attempt=ask.attempt,
                    queue=ask.queue,
                    job_set=ask.job_set,
                    resources=ask.shape.resources,
                    placements=placements,
                    priority=ask.priority,
                    preemptible=ask.preemptible,
                )
            )

    def remove(self, among=None):
        if job := self.pick(self.present if among is None else among):
            self.reached["a reserved job was removed"] += any(
                each.waiter.job == job for each in self.scheduler.reservations.values()
            )
            self.reached["a job with a claim was removed"] += job in self.scheduler.preemptor.claims
            self.present.remove(job)
            self.handle(Idle(job=job, sequence=next(self.numbers), attempt=self.asks[job].attempt))

    def finish(self):
        self.remove(self.scheduler.bookings)

    def remove_all(self):
        backed_off = [key for key, each in self.scheduler.backlog.job_sets.items() if each.backoff_deadline]
        queue, job_set = self.random.choice(QUEUES), self.random.choice("st")
        if backed_off and job_set == "s":
            queue, job_set = backed_off[0]
        if found := self.scheduler.backlog.job_sets.get((queue, job_set)):
            self.reached["a set in backoff was removed"] += found.backoff_deadline is not None
        self.present -= {
            job
            for job in self.scheduler.backlog.waiters
            if (self.asks[job].queue, self.asks[job].job_set) == (queue, job_set)
        }
        self.handle(CancelSet(queue=queue, job_set=job_set))

    def fail_the_set(self):
        job_set = self.random.choice("st")
        for job in [job for job, booking in self.scheduler.bookings.items() if booking.job_set == job_set]:
            self.reached["a set's running jobs failed"] += 1
            self.present.remove(job)
            attempt = self.asks[job].attempt
            self.handle(
                Failed(
                    job=job,
                    sequence=next(self.numbers),
                    attempt=attempt,
                    failed=failed_attempt(job, attempt=attempt),
                )
            )

    def change_a_node(self):
        spec, state = self.random.choice(NODES), self.random.choice(["up", "up", "up", "away", "gone"])
        if state != "up" and (found := self.scheduler.fleet.nodes.get(spec.name)):
            self.reached["a held node was lost"] += any(
                found in each.nodes for each in self.scheduler.reservations.values()
            )
            self.reached["a busy node was lost"] += bool(found.jobs)
        self.handle(NodeUpdate(sequence=next(self.numbers), state=state, spec=spec))

    def cordon(self):
        self.handle(
            Configured(config=self.pool.config.changed(Change(cordons={"a": self.random.random() < 0.3})))
        )

    def snapshot_and_restore(self):
        self.reached["a reservation was restored"] += bool(self.scheduler.reservations)
        self.reached["a claim was restored"] += bool(self.scheduler.preemptor.claims)
        self.reached["a backoff was restored"] += any(
            each.backoff_deadline for each in self.scheduler.backlog.job_sets.values()
        )
        before, self.pool = summary(self.pool), restored(self.pool)
        assert summary(self.pool) == before


WEIGHTS = {
    Walk.add: 26, Walk.place: 24, Walk.finish: 14, Walk.replace: 8, Walk.hand_back: 4, Walk.hand_back_after_removal: 3, Walk.remove: 5,
    Walk.recover_as_running: 2, Walk.remove_all: 2, Walk.fail_the_set: 1, Walk.change_a_node: 3, Walk.cordon: 1, Walk.give_way: 5, Walk.snapshot_and_restore: 2,
}  # fmt: skip


def test_the_bookkeeping_equals_a_rescan_after_every_step():
    reached = Counter()
    for seed in range(20):
        walk = Walk(seed, reached)
        for step in walk.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=500):
            step(walk)
            check_scheduler(walk.scheduler)
            assert bool(walk.pool.job_bytes.used) == bool(walk.present)
            assert walk.scheduler.backlog.waiters.keys() | walk.scheduler.bookings.keys() == walk.present
    assert len(reached) == 20
    assert min(reached.values()) >= 3, reached
