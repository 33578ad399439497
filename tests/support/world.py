"""The engine's own simulation, with scripted attempts and a network that repeats and delays every message."""

import random

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import NodeUpdate
from mulligan.engine.retry.failure import Ending
from mulligan.engine.simulation.in_memory import Simulation
from mulligan.engine.spec.config import Config
from support.invariants import check_scheduler


def restored(pool, **options):
    loader = snapshot.SnapshotLoader(pool.name, **options)
    for part in snapshot.save(pool):
        loader.add(part)
    return loader.pool


class World(Simulation):
    """`script(request)` gives an attempt's ending, exit code and seconds."""

    def __init__(self, bundle, script, *, seed=None, most_waiting=50_000):
        super().__init__(PoolMachine("p", bundle.check_config(Config()), most_waiting), 1_000_000.0)
        self.most_waiting = most_waiting
        self.script = script
        self.faults = None if seed is None else random.Random(seed)
        self.mail, self.started_at, self.requests = [], {}, []
        for position, (spec, _) in enumerate(bundle.jobs):
            self.submit(spec.name, Envelope(pool="p", spec=spec, position=position))
        for spec in bundle.nodes:
            self.pool.handle(NodeUpdate(sequence=1, state="up", spec=spec), self.now)

    def run(self, most_seconds=20_000):
        end = self.now + most_seconds
        while self.mail or self.pool.answers.unsent or not all(job.is_closed for job in self.jobs.values()):
            assert self.now < end, "the jobs never finish"
            self.tick()
        return {name: job.machine.record for name, job in self.jobs.items()}

    def tick(self):
        self.now += 1
        self._resume_jobs()
        self._end_due_replicas()
        self._resume_jobs()
        due = [each for each in self.mail if each[0] <= self.now]
        self.mail = [each for each in self.mail if each[0] > self.now]
        for _, deliver, message in due:
            deliver(message)
        self.step()
        if self.faults and self.faults.random() < 0.1:
            self.pool = restored(self.pool, most_waiting=self.most_waiting)
        check_scheduler(self.pool.scheduler)

    def send_to_pool(self, message):
        self._send(super().send_to_pool, message)

    def send_to_job(self, answer):
        self._send(super().send_to_job, answer)

    def _send(self, deliver, message):
        delays = [self.faults.choice([0, 0, 3]), self.faults.choice([0, 1, 40])] if self.faults else [0]
        self.mail += [(self.now + delay, deliver, message) for delay in delays]

    def _resume_jobs(self):
        for job in self.jobs.values():
            job.resume()

    def _end_due_replicas(self):
        for replica, request in list(self.running.items()):
            if replica not in self.started_at:
                self.requests.append(request)
                self.started_at[replica] = self.now
            ending, exit_code, seconds = self.script(request)
            if self.now >= self.started_at[replica] + seconds:
                self.end_replica(replica, Ending(ending), exit_code)
            elif replica in self.stopping:
                self.end_replica(replica, self.stopping[replica], 143)
