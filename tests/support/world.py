"""The real job and pool machines, joined by a network that repeats and delays every message."""

import random

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.node_messages import Outcome
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import NodeUpdate, Receipt
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.round import plan_now
from mulligan.engine.spec.config import Config
from support.invariants import check_scheduler


def restored(pool, **options):
    *_, copy = snapshot.restore(pool.name, snapshot.save(pool), **options)
    return copy


class World:
    """`script(order)` gives an attempt's ending, exit code and seconds."""

    def __init__(self, bundle, script, *, seed=None, most_waiting=50_000):
        self.now = 1_000_000.0
        self.config = bundle.check_config(Config())
        self.most_waiting = most_waiting
        self.pool = PoolMachine("p", self.config, most_waiting)
        self.script = script
        self.faults = None if seed is None else random.Random(seed)
        self.mail, self.running, self.requests = [], {}, []
        self.jobs = {
            spec.name: JobMachine(spec.name, Envelope(pool="p", spec=spec, position=position), self.now)
            for position, (spec, _) in enumerate(bundle.jobs)
        }
        for spec in bundle.nodes:
            self.pool.handle(NodeUpdate(sequence=1, state="up", spec=spec), self.now)

    def run(self, most_seconds=20_000):
        end = self.now + most_seconds
        while (
            self.mail
            or self.pool.answers
            or any(job.phase is not Phase.ENDED or job.has_news for job in self.jobs.values())
        ):
            assert self.now < end, "the jobs never finish"
            self.tick()
        return {name: job.record for name, job in self.jobs.items()}

    def tick(self):
        self.now += 1
        for job in self.jobs.values():
            self._drive(job)
        due, self.mail = (
            [each for each in self.mail if each[0] <= self.now],
            [each for each in self.mail if each[0] > self.now],
        )
        for _, job, message in due:
            (self.jobs[job] if job else self.pool).handle(message, self.now)
        todo = self.pool.step(self.now)
        if todo.start_round:
            self.pool.round_finished(plan_now(todo.start_round, self.pool.scheduler.view()), self.now)
        if todo.deliver:
            gone = tuple(each.job for each in todo.deliver if self._is_closed(each.job))
            for answer in todo.deliver:
                self._send(answer.job, answer)
            self.pool.delivered(Receipt(gone=gone))
        self.pool.gone(tuple(filter(self._is_closed, todo.audit)))
        if self.faults and self.faults.random() < 0.1:
            self.pool = restored(self.pool, most_waiting=self.most_waiting)
        check_scheduler(self.pool.scheduler)

    def _is_closed(self, name):
        return self.jobs[name].phase is Phase.ENDED and not self.jobs[name].has_news

    def _send(self, job, message):
        delays = [self.faults.choice([0, 0, 3]), self.faults.choice([0, 1, 40])] if self.faults else [0]
        self.mail += [(self.now + delay, job, message) for delay in delays]

    def _drive(self, job):
        for request in job.requests() if job.phase is Phase.RUNNING else ():
            if request.id not in self.running:
                self.requests.append(request)
                self.running[request.id] = self.now
            ending, exit_code, seconds = self.script(request)
            if request.id.rank not in job.outcomes and (
                job.stop_as or self.now >= self.running[request.id] + seconds
            ):
                if self.now < self.running[request.id] + seconds:
                    ending, exit_code = job.stop_as, 143
                failure = categorize(Ending(ending), exit_code, "", self.config.categories)
                job.replica_ended(
                    request.id.rank, Outcome(ending=ending, exit_code=exit_code, failure=failure), self.now
                )
        if job.wake_at is not None and self.now >= job.wake_at:
            job.wake()
        if job.has_news:
            self._send(None, job.statement(self.now))
