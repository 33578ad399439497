"""The tasks of one step on this node. All that they print, and their ends, go to a function."""

import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypedDict

from mulligan.adapters.slurm.in_job.channel import Kind
from mulligan.adapters.slurm.in_job.file_patterns import write_all
from mulligan.adapters.slurm.in_job.step_folder import StepFolder

Emit = Callable[[Kind, int, bytes], None]
# These differ from node to node.
_OF_THE_NODE = (
    *("MULLIGAN_NODE", "MULLIGAN_NODE_ADDRESS", "MULLIGAN_NODE_CLIENT", "MULLIGAN_RANK", "MULLIGAN_PYTHON"),
    *("MULLIGAN_RESULT_FILE", "MULLIGAN_CHECKPOINT_DIR", "SLURM_JOB_GPUS"),
)
# After a task's exit, what it left running is heard until it is silent this long, or for so many reads.
_QUIET_SECONDS, _MOST_LATE_READS = 0.3, 64
_TRIPWIRE_FROM = 200


class Task(TypedDict):
    number: int
    command: list[str]
    # Its variables, over those of the step.
    env: dict[str, str]
    # Its GPUs, as positions among the job's on this node. None leaves them as they are.
    gpus: list[int] | None


class StepLaunch(TypedDict):
    tasks: list[Task]
    env: dict[str, str]
    cwd: str
    umask: int
    has_pmi: bool
    # Whether `srun` runs on another node.
    is_remote: bool


class LocalTasks:
    def __init__(self, launch: StepLaunch, folder: StepFolder, emit: Emit) -> None:
        self._emit, self._held = emit, ExitStack()
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._pmi: dict[int, socket.socket] = {}
        self._threads: list[threading.Thread] = []
        own = folder.allocation()["env"]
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

    def _start(self, task: Task, env: dict[str, str], launch: StepLaunch) -> int:
        number, name = task["number"], task["command"][0]
        # Slurm also looks in the current folder.
        path = f"{env.get('PATH', os.defpath)}:{launch['cwd']}"
        program = name if "/" in name else shutil.which(name, path=path) or name
        with ExitStack() as theirs:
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
            process = self._processes[number] = subprocess.Popen(
                task["command"],
                executable=program,
                env=env,
                cwd=launch["cwd"],
                umask=launch["umask"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=passed,
                process_group=0,
            )
            if sys.platform == "linux":
                fcntl.fcntl(tripwire, fcntl.F_SETOWN, -process.pid)
                fcntl.fcntl(tripwire, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)
        self._threads.append(thread := threading.Thread(target=self._watch, args=[number], daemon=True))
        thread.start()
        return process.pid

    def _tripwire(self, theirs: ExitStack) -> int:
        """Return a pipe's end by which the kernel kills a task's process group once the step has gone."""
        reading, writing = os.pipe()
        self._held.callback(os.close, writing)
        theirs.callback(os.close, reading)
        theirs.callback(os.close, high := fcntl.fcntl(reading, fcntl.F_DUPFD_CLOEXEC, _TRIPWIRE_FROM))
        return high

    def _watch(self, number: int) -> None:
        process, late_reads = self._processes[number], 0
        assert process.stdout and process.stderr
        streams = {process.stdout.fileno(): Kind.STDOUT, process.stderr.fileno(): Kind.STDERR}
        streams |= {self._pmi[number].fileno(): Kind.PMI} if number in self._pmi else {}
        poll = select.poll()
        for descriptor in streams:
            poll.register(descriptor, select.POLLIN)
        with process.stdout, process.stderr, suppress(OSError):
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
                        (os.killpg if task in (signal.SIGTERM, signal.SIGKILL) else os.kill)(
                            process.pid, task
                        )
            return
        with suppress(OSError, ValueError, KeyError):
            if kind is Kind.PMI:
                self._pmi[task].sendall(data)
            elif (stdin := self._processes[task].stdin) and data:
                write_all(stdin.fileno(), data)
            elif stdin:
                stdin.close()

    def wait(self) -> None:
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        self.send(Kind.SIGNAL, signal.SIGKILL, b"")
        self.wait()
        for task in self._processes:
            self.send(Kind.STDIN, task, b"")
        self._held.close()


def _read(descriptor: int) -> bytes:
    with suppress(ConnectionError):
        return os.read(descriptor, 1 << 16)
    return b""
