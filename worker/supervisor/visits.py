"""Answers the agent's questions about an attempt's inside, and sees its callers in and out.

An attempt that nobody asks about has no socket and no thread. It pays one `access` at each look.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from mulligan.activities.node.files.attempt_dir import AttemptDir, FetchState, Launch, read_json, write_json
from mulligan.activities.node.files.door import CallerPlace, CallerRequest, InsideAsk
from mulligan.adapters.slurm.in_job.step_settings import (
    AS_CALLER_VARIABLE,
    AS_IN_THE_SCRIPT,
    SETTINGS_VARIABLE,
)
from mulligan.worker.supervisor.container import apptainer_command
from mulligan.worker.supervisor.launcher import AttachedCommand
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.pausing import Pause
from mulligan.worker.supervisor.process_list import describe_processes
from mulligan.worker.supervisor.shell import Shell
from mulligan.worker.supervisor.signals import signal_all, signal_at_once
from mulligan.worker.supervisor.visit import Visit

# It may take a password and a second factor to get to the node.
_DOOR_SECONDS = 300.0
_MOST_VISITS = 64
_OF_THE_JOB = ("MULLIGAN_", "SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES")
# At an attempt's end, each of these is waited for so long: a command's own exit, its hang-up, and its kill.
_PARTING_SECONDS, _TICK = 0.3, 0.01
_STOPS = {"timeout": "has reached its time limit", "oom": "has run out of memory", "exited": "has ended"}
_PAUSED = "The job is paused, and all in it. `mulligan why` says for what."


def _wait_until(holds: Callable[[], bool]) -> None:
    give_up = time.monotonic() + _PARTING_SECONDS
    while not holds() and time.monotonic() < give_up:
        time.sleep(_TICK)


def _answer(question: Path, fields: dict[str, Any]) -> None:
    with suppress(OSError):
        write_json(question.with_suffix(".answer"), fields)


def _door_of(visit: Visit) -> dict[str, Any]:
    door = {"socket": visit.name, "uid": os.geteuid(), "password": visit.password}
    return {"state": "running", "door": door}


def _as_caller(launch: Launch, caller: CallerPlace) -> Launch:
    """Take the folder and variables of whoever calls `srun --jobid`, but for those that name the job."""
    if SETTINGS_VARIABLE not in launch["env"]:
        raise ValueError("this job did not come from sbatch or salloc. Use `mulligan shell`")
    theirs = {name: value for name, value in caller["env"].items() if not name.startswith(_OF_THE_JOB)}
    ours = {name: value for name, value in launch["env"].items() if name.startswith(_OF_THE_JOB)}
    return {**launch, "cwd": caller["cwd"], "env": theirs | ours | {AS_CALLER_VARIABLE: "1"}}


class Visits:
    def __init__(self, folder: AttemptDir, launch: Launch) -> None:
        self._folder, self._launch = folder, launch
        self.image: str | None = None
        # The visit of an interactive job's own command, and what became of its caller.
        self.terminal: Visit | None = None
        self.message: str | None = None
        self.was_entered = False
        self._kill_at = float("inf")
        # A visit has a shell once its caller has come. Its thread adds that, under the lock.
        self._visits: dict[Visit, Shell | None] = {}
        self._lock, self._has_asks = threading.Lock(), False
        self._was_paused, self._ending = False, ""

    def look_for_terminal(self) -> FetchState:
        """Say whether an interactive job's caller has come, as a fetch would."""
        if self.terminal and not self.terminal.thread.is_alive():
            self.terminal.close()
            self.terminal = None
        for question, ask in self._asks():
            if ask["purpose"] != "terminal":
                _answer(question, {"state": "starting"})
                continue
            self.terminal = self.terminal or Visit(self._launch, lambda *_: None, patience=float("inf"))
            _answer(question, _door_of(self.terminal))
        return FetchState(
            state="done" if self.terminal and self.terminal.streams else "waiting", message=None
        )

    def start_on_terminal(self, argv: list[str], held: ExitStack) -> AttachedCommand:
        assert self.terminal and self.terminal.streams
        command = AttachedCommand.on(self.terminal.streams, argv, self._launch, held)
        self.terminal.pid = command.pid
        return command

    def look(
        self, limit: MemoryLimit, pause: Pause, admit: Callable[[int], None], ending: str | None
    ) -> None:
        """Do what is due. Once the attempt has an ending, this leaves no process of a shell."""
        for question, ask in self._asks():
            with suppress(OSError, RuntimeError):
                self._take_up(question, ask, limit, is_paused=pause.is_on, is_ending=bool(ending))
        if self.terminal:
            self._look_at_terminal(self.terminal, limit, ending)
        if self._was_paused != pause.is_on and not ending:
            self._was_paused = pause.is_on
            for visit in filter(None, (self.terminal, *self._visits)):
                visit.note(_PAUSED if pause.is_on else "The job goes on.")
        if self._visits and ending:
            self._part(limit, ending)
        elif self._visits and not pause.is_on:
            for visit, shell in list(self._visits.items()):
                self._look_at(visit, shell, limit, admit)
        self._ending = ending or ""

    def close(self, exit_code: int | None) -> None:
        """End every visit. The attempt's processes have gone, and their last output may still be sent."""
        if self.terminal:
            self.terminal.end(exit_code)
            self.terminal.close()
        with self._lock:
            for visit, shell in self._visits.items():
                visit.end(None, "The job has ended.")
                if shell:
                    shell.close()
                    visit.close()

    def _asks(self) -> list[tuple[Path, InsideAsk]]:
        self._has_asks = self._has_asks or os.access(self._folder.asks, os.F_OK)
        found = []
        if self._has_asks:
            with suppress(OSError):
                for question in self._folder.asks.glob("*.ask"):
                    if ask := read_json(question):
                        question.unlink()
                        found.append((question, ask))
        return found

    def _take_up(
        self, question: Path, ask: InsideAsk, limit: MemoryLimit, *, is_paused: bool, is_ending: bool
    ) -> None:
        if ask["purpose"] == "processes":
            env, keepers = self._launch["env"], [each.command.pid for each in self._visits.values() if each]
            secrets = [env[name] for name in self._launch.get("secret_names", ())]
            pids = set(limit.pids()).difference(keepers)
            threading.Thread(
                target=lambda: _answer(question, describe_processes(pids, secrets, env, is_paused=is_paused)),
                daemon=True,
            ).start()
        elif is_ending or ask["purpose"] != "shell":
            _answer(question, {"state": "ended"})
        elif is_paused:
            _answer(question, {"state": "paused"})
        else:
            # The oldest doors that nobody has come to make way.
            for unused in [each for each in self._visits if not each.streams][:-_MOST_VISITS]:
                unused.end(None)
            with self._lock:
                self._visits[visit := Visit(self._launch, self._prepare, patience=_DOOR_SECONDS)] = None
            _answer(question, _door_of(visit))

    def _prepare(self, visit: Visit, opening: CallerRequest) -> None:
        """Start a caller's command. This runs on the visit's thread, since entering a folder may hang."""
        assert visit.streams
        argv, launch = opening["command"], self._launch
        if caller := opening["caller"]:
            launch = _as_caller(launch, caller)
        if self.image:
            argv = apptainer_command(launch["container"], self.image, launch, argv)
        elif SETTINGS_VARIABLE in launch["env"]:
            argv = [launch["env"]["MULLIGAN_PYTHON"], *AS_IN_THE_SCRIPT, *argv]
        shell = Shell(argv, launch, visit.streams)
        with self._lock:
            if visit.is_over:
                shell.close()
            else:
                self._visits[visit] = shell

    def _look_at(
        self, visit: Visit, shell: Shell | None, limit: MemoryLimit, admit: Callable[[int], None]
    ) -> None:
        is_gone = not visit.thread.is_alive()
        if shell and not (shell.is_released or is_gone):
            shell.is_released = self.was_entered = True
            try:
                admit(shell.command.pid)
                shell.command.release()
                visit.pid = shell.command.pid
            except (OSError, psutil.Error) as error:
                # Nothing that befalls a shell may end the attempt.
                visit.end(None, f"The node failed: {error}.")
                shell.close()
        elif shell and not visit.is_over and (code := shell.command.exit_code()) is not None:
            visit.end(code, awaits_streams=bool(visit.streams and not visit.streams.has_terminal))
        if not is_gone:
            return
        if shell := self._visits[visit]:
            pids = shell.among(limit.pids())
            if visit.has_caller_left and not shell.is_hung_up:
                shell.hang_up(pids)
            if set(pids) - {shell.command.pid}:
                return
            shell.close()
            signal_at_once(pids, signal.SIGKILL)
        visit.close()
        with self._lock:
            del self._visits[visit]

    def _part(self, limit: MemoryLimit, ending: str) -> None:
        with self._lock:
            shells = {visit: shell for visit, shell in self._visits.items() if shell}

        def left() -> list[int]:
            pids = limit.pids()
            return [pid for shell in shells.values() for pid in shell.among(pids)]

        if not self._ending:
            running = {visit: shell for visit, shell in shells.items() if shell.is_released}
            if ending == "exited":
                # The command may be what ended the job, as by making a file that it waited for.
                _wait_until(lambda: all(each.command.exit_code() is not None for each in running.values()))
            codes = {visit: shell.command.exit_code() for visit, shell in running.items()}
            for shell in shells.values():
                shell.hang_up(limit.pids())
            _wait_until(lambda: len(left()) <= len(shells))
            why = f"The job {_STOPS.get(ending, 'is being stopped')}, which ends all that runs in it."
            with self._lock:
                for visit in self._visits:
                    code = codes.get(visit) if ending == "exited" else None
                    visit.end(128 + signal.SIGHUP if code is None else code, why if code is None else None)

        def kill() -> bool:
            signal_at_once(pids := left(), signal.SIGKILL)
            return not pids

        _wait_until(kill)

    def _look_at_terminal(self, visit: Visit, limit: MemoryLimit, ending: str | None) -> None:
        if ending not in (None, "exited", "oom") and not self._ending:
            visit.note(f"The job {_STOPS.get(str(ending), 'is being stopped')}.")
        # Its going may be what has just ended the command.
        if visit.has_caller_left and not (self.message or self._ending) and ending in (None, "exited"):
            self.message = "Its terminal was closed, or the connection to it was lost."
            self._kill_at = time.monotonic() + self._launch["grace_period"]
            signal_all(limit, signal.SIGHUP)
        if time.monotonic() >= self._kill_at:
            signal_all(limit, signal.SIGKILL)
