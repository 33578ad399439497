"""The real job and pool machines, joined in memory. The caller moves the clock, and says how attempts end."""

import types
from collections.abc import Generator

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome
from mulligan.engine.attempt.own_oom_report import reports_oom
from mulligan.engine.job.dependencies import CheckPredecessors, NotifyFollowers, PredecessorEnded
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.instructions import (
    CheckPack,
    Post,
    ReportToArray,
    SetTimeLimit,
    StartAttempt,
    StopAttempt,
    Wait,
)
from mulligan.engine.job.loop import drive
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Answer, Message, Receipt
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.round import plan_now


class Simulation:
    def __init__(self, pool: PoolMachine, now: float) -> None:
        self.pool, self.now = pool, now
        self.jobs: dict[str, SimulatedJob] = {}
        # Replicas that have started and not ended, and those of them that were told to stop.
        self.running: dict[AttemptId, AttemptRequest] = {}
        self.stopping: dict[AttemptId, Ending] = {}

    def submit(self, job_id: str, envelope: Envelope) -> "SimulatedJob":
        self.jobs[job_id] = SimulatedJob(JobMachine(job_id, envelope, self.now), self)
        return self.jobs[job_id]

    def end_replica(
        self,
        replica: AttemptId,
        ending: Ending,
        exit_code: int | None,
        stderr: str = "",
        peak: int | None = None,
    ) -> None:
        has_run_out = not self.running.pop(replica).spec.states_memory and reports_oom(stderr, exit_code)
        self.stopping.pop(replica, None)
        failure = categorize(ending, exit_code, stderr, self.pool.config.categories, reports_oom=has_run_out)
        outcome = Outcome(ending=ending, exit_code=exit_code, failure=failure, peak_memory=peak)
        self.jobs[replica.job].machine.handle_outcome(replica.rank, outcome, self.now)

    def step(self) -> bool:
        """Run each job until it waits, and then the pool once. Return whether the pool did anything."""
        self.resume_jobs()
        todo = self.pool.step(self.now)
        if todo.start_round:
            self.pool.round_finished(plan_now(todo.start_round, self.pool.scheduler.view()), self.now)
        if todo.deliver:
            gone = tuple(each.job for each in todo.deliver if self.jobs[each.job].is_closed)
            for answer in todo.deliver:
                self.send_to_job(answer)
            self.pool.delivered(Receipt(gone=gone))
        self.pool.gone(tuple(job for job in todo.audit if self.jobs[job].is_closed))
        return bool(todo.start_round or todo.deliver or self.pool.scheduler.pass_unfinished)

    def resume_jobs(self) -> None:
        for job in self.jobs.values():
            job.resume()

    def send_to_pool(self, message: Message) -> None:
        self.pool.handle(message, self.now)

    def send_to_job(self, answer: Answer) -> None:
        self.jobs[answer.job].machine.handle(answer, self.now)


@types.coroutine
def _pause() -> Generator[None, None, None]:
    """Return control to whoever called `resume`."""
    yield


class SimulatedJob:
    """The engine's `JobShell`, in memory. Its loop is a coroutine that is stepped by hand."""

    def __init__(self, machine: JobMachine, simulation: Simulation) -> None:
        self.machine, self._simulation = machine, simulation
        self.is_closed = False
        self.wake_at: float | None = None
        self._loop = drive(machine, self)

    def resume(self) -> None:
        try:
            if not self.is_closed:
                self._loop.send(None)
        except StopIteration:
            self.is_closed = True

    def now(self) -> float:
        return self._simulation.now

    def history_is_long(self) -> bool:
        return False

    def publish(self) -> None:
        """Do nothing, since the caller reads the machine's record itself."""

    async def post(self, instruction: Post) -> None:
        self._simulation.send_to_pool(instruction.update)

    async def start_attempt(self, instruction: StartAttempt) -> None:
        self._simulation.running |= {each.id: each for each in instruction.requests}

    async def stop_attempt(self, instruction: StopAttempt) -> None:
        self._simulation.stopping |= {each.id: instruction.ending for each in instruction.requests}

    async def set_time_limit(self, instruction: SetTimeLimit) -> None:
        running = self._simulation.running
        running |= {each.id: each.but(time_limit=instruction.seconds) for each in instruction.requests}

    async def check_pack(self, instruction: CheckPack) -> None:
        raise NotImplementedError("a simulated job is never a pack")

    async def report_to_array(self, instruction: ReportToArray) -> None:
        """Do nothing, since a simulation has an array's jobs and not the array."""

    async def check_predecessors(self, instruction: CheckPredecessors) -> list[PredecessorEnded]:
        records = (self._simulation.jobs[job].machine.record for job in instruction.jobs)
        return [PredecessorEnded(job=each.id, state=each.state) for each in records if each.state.is_final]

    async def notify_followers(self, instruction: NotifyFollowers) -> None:
        for job in instruction.followers:
            self._simulation.jobs[job].machine.handle_predecessor(instruction.ended)

    async def wait(self, instruction: Wait) -> None:
        self.wake_at = until = instruction.until
        while self.machine.is_waiting and (until is None or self.now() < until):
            await _pause()
