"""The tasks of one step on this node. All that they print, and their ends, go to a function."""

import fcntl
import json
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from mulligan.activities.node.files.terminals import open_terminal, set_window, take_terminal
from mulligan.adapters.slurm.in_job.channel import Kind
from mulligan.adapters.slurm.in_job.input_spool import InputSpool
from mulligan.adapters.slurm.in_job.pmix import shielding_a_server, take_over
from mulligan.adapters.slurm.in_job.step_folder import StepFolder

Emit = Callable[[Kind, int, bytes], None]
# These differ from node to node.
_OF_THE_NODE = (
    *("MULLIGAN_NODE", "MULLIGAN_NODE_ADDRESS", "MULLIGAN_NODE_CLIENT", "MULLIGAN_RANK", "MULLIGAN_PYTHON"),
    *("MULLIGAN_RESULT_FILE", "MULLIGAN_CHECKPOINT_DIR", "SLURM_JOB_GPUS"),
)
# After a task's exit, what it left running is heard until it is silent this long, or for so many reads.
_QUIET_SECONDS, _MOST_LATE_READS = 0.3, 64
# A script that alone got Ctrl-C would wait for its command, and then go on.
_FOR_THE_GROUP = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_LIMITS = [
    f"RLIMIT_{name}" for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")
]


class Task(TypedDict):
    number: int
    command: list[str]
    # Its variables, over those of the step.
    env: dict[str, str]
    # Its GPUs, as positions among the job's on this node. None leaves them as they are.
    gpus: list[int] | None
    # The folder of the process whose place it takes among the ranks of Open MPI.
    stand_in: NotRequired[str]
    # The rows and columns of its terminal, if it is to have one.
    window: NotRequired[list[int]]


class StepLaunch(TypedDict):
    tasks: list[Task]
    env: dict[str, str]
    cwd: str
    umask: int
    # The soft limits of `srun`, by their names in `resource`.
    limits: dict[str, int]
    # For each of the step's inputs, the tasks here that read it.
    readers: list[list[int]]
    has_pmi: bool
    # Whether `srun` runs on another node.
    is_remote: bool


def soft_limits() -> dict[str, int]:
    return {name: resource.getrlimit(getattr(resource, name))[0] for name in _LIMITS}


def copy_out_of_the_way(descriptor: int) -> int:
    """Copy a descriptor to a number that scripts leave alone."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, min(os.sysconf("SC_OPEN_MAX") // 2, 300))


def _take_limits(limits: dict[str, int]) -> None:
    """Take the limits that `srun` has, as far as this node's hard ones allow."""
    for name, wanted in limits.items():
        hard = resource.getrlimit(kind := getattr(resource, name))[1]
        is_within = hard == resource.RLIM_INFINITY or 0 <= wanted <= hard
        with suppress(ValueError):
            resource.setrlimit(kind, (wanted if is_within else hard, hard))


def _before_exec(limits: dict[str, int], *, has_terminal: bool) -> None:
    _take_limits(limits)
    if has_terminal:
        take_terminal()


class LocalTasks:
    def __init__(self, launch: StepLaunch, folder: StepFolder, emit: Emit) -> None:
        self._emit, self._held = emit, ExitStack()
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._pmi: dict[int, socket.socket] = {}
        self._threads: list[threading.Thread] = []
        own = folder.allocation()["env"]
        if not Path(launch["cwd"]).is_dir():
            moved = f"slurmstepd: error: couldn't chdir to {launch['cwd']}: going to /tmp instead\n"
            emit(Kind.STDERR, launch["tasks"][0]["number"], os.fsencode(moved))
            launch["cwd"] = "/tmp"
        for task in launch["tasks"]:
            env = launch["env"] | task["env"]
            if launch["is_remote"]:
                env |= {name: own[name] for name in (*_OF_THE_NODE, "CUDA_VISIBLE_DEVICES") if name in own}
                env["PATH"] = f"{folder.commands}:{env.get('PATH', os.defpath)}"
            if task["gpus"] is not None:
                devices = own["CUDA_VISIBLE_DEVICES"].split(",")
                env["CUDA_VISIBLE_DEVICES"] = env["SLURM_STEP_GPUS"] = ",".join(
                    devices[at] for at in task["gpus"]
                )
            try:
                folder.add_task(self._start(task, env, launch))
            except OSError as error:
                failed = f"slurmstepd: error: execve(): {error.filename}: {error.strerror}\n"
                emit(Kind.STDERR, task["number"], os.fsencode(failed))
                emit(Kind.EXIT, task["number"], str(error.errno).encode())
        self._inputs = [
            InputSpool(
                [
                    stdin
                    for task in tasks
                    if task in self._processes and (stdin := self._processes[task].stdin)
                ],
                folder.script.parent,
                partial(self._tell_taken, number),
            )
            for number, tasks in enumerate(launch["readers"])
        ]

    def _tell_taken(self, number: int, pieces: int) -> None:
        self._emit(Kind.TAKEN, number, str(pieces).encode())

    def _start(self, task: Task, env: dict[str, str], launch: StepLaunch) -> int:
        number, name = task["number"], task["command"][0]
        # Slurm also looks in the current folder.
        path = f"{env.get('PATH', os.defpath)}:{launch['cwd']}"
        program = name if "/" in name else shutil.which(name, path=path) or name
        with ExitStack() as theirs, ExitStack() as until_its_end, shielding_a_server(env):
            if "stand_in" in task:
                of_rank, pipe = take_over(Path(task["stand_in"]))
                env |= of_rank
                until_its_end.callback(os.close, pipe)
            tripwire = self._tripwire(theirs)
            passed = [tripwire]
            if launch["has_pmi"]:
                self._pmi[number], other = socket.socketpair()
                self._held.enter_context(self._pmi[number])
                passed.append(theirs.enter_context(other).fileno())
                env |= {
                    "PMI_FD": str(passed[-1]),
                    "PMI_RANK": str(number),
                    "PMI_SIZE": env["SLURM_STEP_NUM_TASKS"],
                }
            streams, has_terminal = subprocess.PIPE, "window" in task
            if has_terminal:
                ours, streams = open_terminal(task["window"])
                theirs.callback(os.close, streams)
            is_plain = launch["limits"] == soft_limits() and not has_terminal
            process = self._processes[number] = subprocess.Popen(
                task["command"],
                executable=program,
                env=env,
                cwd=launch["cwd"],
                umask=launch["umask"],
                stdin=streams,
                stdout=streams,
                stderr=streams,
                bufsize=0,
                pass_fds=passed,
                process_group=None if has_terminal else 0,
                start_new_session=has_terminal,
                preexec_fn=None
                if is_plain
                else partial(_before_exec, launch["limits"], has_terminal=has_terminal),
            )
            if has_terminal:
                process.stdin, process.stdout = os.fdopen(os.dup(ours), "wb", 0), os.fdopen(ours, "rb", 0)
            if sys.platform == "linux":
                fcntl.fcntl(tripwire, fcntl.F_SETOWN, -process.pid)
                fcntl.fcntl(tripwire, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)
            thread = threading.Thread(target=self._watch, args=[number, until_its_end.pop_all()], daemon=True)
        self._threads.append(thread)
        thread.start()
        return process.pid

    def _tripwire(self, theirs: ExitStack) -> int:
        """Return a pipe's end by which the kernel kills a task's process group once the step has gone."""
        reading, writing = os.pipe()
        self._held.callback(os.close, writing)
        theirs.callback(os.close, reading)
        theirs.callback(os.close, high := copy_out_of_the_way(reading))
        return high

    def _watch(self, number: int, until_its_end: ExitStack) -> None:
        process, late_reads = self._processes[number], 0
        files = ((process.stdout, Kind.STDOUT), (process.stderr, Kind.STDERR))
        streams = {until_its_end.enter_context(file).fileno(): kind for file, kind in files if file}
        streams |= {self._pmi[number].fileno(): Kind.PMI} if number in self._pmi else {}
        poll = select.poll()
        for descriptor in streams:
            poll.register(descriptor, select.POLLIN)
        with until_its_end, suppress(OSError):
            while streams and late_reads < _MOST_LATE_READS:
                has_exited = process.poll() is not None
                if not (ready := poll.poll(_QUIET_SECONDS * 1000)) and has_exited:
                    break
                late_reads += has_exited
                for descriptor, _ in ready:
                    if data := _read(descriptor):
                        self._emit(streams[descriptor], number, data)
                    else:
                        poll.unregister(descriptor)
                        del streams[descriptor]
            self._emit(Kind.EXIT, number, str(process.wait()).encode())

    def send(self, kind: Kind, task: int, data: bytes) -> None:
        """Pass a message on. Input without data is its end, and a signal's number stands for `task`."""
        if kind is Kind.SIGNAL:
            for process in self._processes.values():
                with suppress(OSError):
                    if process.returncode is None:
                        (os.killpg if task in _FOR_THE_GROUP else os.kill)(process.pid, task)
            return
        if kind is Kind.RESIZE:
            with suppress(KeyError, ValueError):
                if terminal := self._processes[task].stdout:
                    set_window(terminal.fileno(), json.loads(data))
            return
        if kind is Kind.STDIN:
            self._inputs[task].add(data)
            return
        with suppress(OSError):
            self._pmi[task].sendall(data)

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        self.send(Kind.SIGNAL, signal.SIGKILL, b"")
        self.wait()
        for spool in self._inputs:
            spool.add(b"")
        self._held.close()


def _read(descriptor: int) -> bytes:
    # A terminal gives an error in place of an end.
    with suppress(OSError):
        return os.read(descriptor, 1 << 16)
    return b""
