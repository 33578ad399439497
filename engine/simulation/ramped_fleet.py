"""Jobs with memory ramps on finite nodes: the real job, pool and node decisions, from event to event."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Answer, MemoryUse, NodeUpdate
from mulligan.engine.retry.failure import Ending
from mulligan.engine.simulation.in_memory import Simulation
from mulligan.engine.simulation.ramped_node import Ramp, RampedAttempt, RampedNode
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import MEMORY

START = 1e9
_KILLED = 137


class RampedJob(NamedTuple):
    spec: JobSpec
    ramp: Ramp
    seconds: float
    # When the job is submitted, from the start of the simulation.
    submitted: float = 0


class RampedFleet(Simulation):
    """A simulation of jobs with memory ramps on finite nodes. Messages take no time."""

    def __init__(self, config: Config, nodes: Sequence[NodeSpec], jobs: Mapping[str, RampedJob]) -> None:
        super().__init__(PoolMachine("simulated", config), START)
        self.nodes = {each.name: RampedNode(each.resources[MEMORY]) for each in nodes}
        self._scripts = jobs
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._woken: dict[str, None] = {}
        self._started: set[AttemptId] = set()
        self._unfinished = set(jobs)
        self._alarms: dict[str | None, float] = {}
        self._next_looks: dict[str, float] = {}
        for spec in nodes:
            self.send_to_pool(NodeUpdate(sequence=1, state="up", spec=spec))
        for position, (job, script) in enumerate(jobs.items()):
            self._at(START + script.submitted, partial(self._submit, job, position))

    def run(self) -> None:
        while self.advance():
            pass

    def advance(self) -> bool:
        """Play all that happens at the next moment. Return False once every job has ended."""
        self.now = max(self.now, self._events[0][0])
        while self._events and self._events[0][0] <= self.now:
            heapq.heappop(self._events)[2]()
        while self.step() | self._start_and_stop() | bool(self._woken):
            pass
        self._set_alarm(None, self.pool.wake_at(self.now))
        return bool(self._unfinished)

    def resume_jobs(self) -> None:
        woken, self._woken = self._woken, {}
        for job in woken:
            (simulated := self.jobs[job]).resume()
            if simulated.is_closed:
                self._unfinished.discard(job)
            else:
                self._set_alarm(job, simulated.wake_at)

    def send_to_job(self, answer: Answer) -> None:
        super().send_to_job(answer)
        self._woken[answer.job] = None

    def _at(self, time: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), event))

    def _set_alarm(self, job: str | None, time: float | None) -> None:
        """Wake a job at the given time, or the pool if `job` is None."""
        if time is not None and self._alarms.get(job) != time:
            self._alarms[job] = time
            self._at(time, lambda: job and self._woken.setdefault(job))

    def _submit(self, job: str, position: int) -> None:
        self.submit(job, Envelope(pool=self.pool.name, spec=self._scripts[job].spec, position=position))
        self._woken[job] = None

    def _start_and_stop(self) -> bool:
        """Start and stop the attempts that jobs have asked to. Return whether there were any."""
        new = [each for replica, each in self.running.items() if replica not in self._started]
        for request in new:
            self._start(request)
        for replica, ending in (stopping := list(self.stopping.items())):
            self._stop(replica, ending)
        return bool(new or stopping)

    def _start(self, request: AttemptRequest) -> None:
        node, script = self.nodes[request.node], self._scripts[request.id.job]
        if is_started := node.start(request, script.ramp, script.seconds, self.now):
            self._started.add(request.id)
        else:
            self._end(request.id, Ending.RETURNED, None)
        self._look(request.node, tell_all=not is_started)

    def _stop(self, replica: AttemptId, ending: Ending) -> None:
        if request := self.running.get(replica):
            self._end(replica, ending, self.nodes[request.node].remove(replica, self.now))
            self._look(request.node)

    def _look(self, name: str, *, tell_all: bool = False) -> None:
        node = self.nodes[name]
        for ran, ending in node.look(self.now):
            self._end(ran.request.id, ending, ran)
        if peaks := node.reports_due(tell_all=tell_all):
            self.send_to_pool(MemoryUse(peaks=tuple(peaks)))
        if (time := node.next_look()) is not None and self._next_looks.get(name) != time:
            self._next_looks[name] = time
            self._at(time, partial(self._look_if_due, name, time))

    def _look_if_due(self, name: str, time: float) -> None:
        if self._next_looks[name] == time:
            self._look(name)

    def _end(self, replica: AttemptId, ending: Ending, ran: RampedAttempt | None) -> None:
        self._started.discard(replica)
        self.end_replica(
            replica, ending, 0 if ending is Ending.EXITED else _KILLED, peak=ran.peak if ran else None
        )
        self._woken[replica.job] = None
