"""The one loop that drives a job: in its workflow, in a simulation and in tests."""

from typing import Protocol, assert_never

from mulligan.engine.job.dependencies import CheckPredecessors, NotifyFollowers, PredecessorEnded
from mulligan.engine.job.instructions import (
    CheckPack,
    Finish,
    Post,
    ReportToArray,
    SetTimeLimit,
    StartAttempt,
    StopAttempt,
    Wait,
)
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.pool.messages import Grant


class JobShell(Protocol):
    """The clock and the effects that a job's machine does not have."""

    def now(self) -> float: ...
    def history_is_long(self) -> bool: ...
    def publish(self) -> None:
        """Show the job's record as it is before each step."""

    async def post(self, instruction: Post) -> Grant | None: ...
    async def start_attempt(self, instruction: StartAttempt) -> None: ...
    async def stop_attempt(self, instruction: StopAttempt) -> None: ...
    async def set_time_limit(self, instruction: SetTimeLimit) -> None: ...
    async def check_pack(self, instruction: CheckPack) -> None: ...
    async def report_to_array(self, instruction: ReportToArray) -> None: ...
    async def check_predecessors(self, instruction: CheckPredecessors) -> list[PredecessorEnded]: ...
    async def notify_followers(self, instruction: NotifyFollowers) -> None: ...
    async def wait(self, instruction: Wait) -> None: ...


async def drive(job: JobMachine, shell: JobShell) -> None:
    """Carry out the job's instructions until it has ended, or should continue as new."""
    while True:
        shell.publish()
        match instruction := job.step(shell.now(), history_is_long=shell.history_is_long()):
            case Post():
                if grant := await shell.post(instruction):
                    job.handle(grant, shell.now())
            case StartAttempt():
                await shell.start_attempt(instruction)
            case StopAttempt():
                await shell.stop_attempt(instruction)
            case SetTimeLimit():
                await shell.set_time_limit(instruction)
            case CheckPack():
                await shell.check_pack(instruction)
            case ReportToArray():
                await shell.report_to_array(instruction)
            case CheckPredecessors():
                for ended in await shell.check_predecessors(instruction):
                    job.handle_predecessor(ended)
            case NotifyFollowers():
                await shell.notify_followers(instruction)
            case Wait():
                await shell.wait(instruction)
                if job.is_waiting:
                    job.handle_timeout()
            case Finish():
                return
            case _:
                assert_never(instruction)
