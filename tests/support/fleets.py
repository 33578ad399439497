"""Drives the scheduler alone, with jobs that take simulated time."""

import heapq
from itertools import count

from mulligan.engine.scheduling.diagnosis import reasons_for
from mulligan.engine.scheduling.scheduler import Scheduler
from support.invariants import check_scheduler
from support.specs import config_of


class SchedulerRig:
    def __init__(self, nodes, *documents):
        self.scheduler = Scheduler(config_of(*documents))
        for spec in nodes:
            self.scheduler.set_node(spec.name, spec)
        self.now = 0
        self.started = {}
        self.trace = []
        self._seconds, self._endings, self._ages = {}, [], count()

    def submit(self, job, shape, seconds=10**9, queue="default", job_set="s", priority=0):
        self._seconds[job] = seconds
        self.scheduler.add(job, queue, job_set, shape, priority, next(self._ages), self.now)

    def place(self):
        while self._endings and self._endings[0][0] <= self.now:
            self.scheduler.remove(heapq.heappop(self._endings)[1])
        placed = self.scheduler.place(self.now, 10**9)
        for booking in placed:
            self.started[booking.job] = self.now
            heapq.heappush(self._endings, (self.now + self._seconds[booking.job], booking.job))
            placements = " ".join(
                placement.node + "".join(f"/gpu{gpu}" for gpu in placement.gpus)
                for placement in booking.placements
            )
            self.trace.append(f"{self.now:>4} {booking.job} on {placements}")
        check_scheduler(self.scheduler)
        return [booking.job for booking in placed]

    def run(self, seconds, each_second=lambda: None):
        for _ in range(seconds):
            each_second()
            self.place()
            self.now += 1

    def why(self, job):
        return {reason.kind: reason.words() for reason in reasons_for(job, self.scheduler)}
