"""Where the input of a step's tasks comes from, and where their output goes."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from select import select

from mulligan.adapters.slurm.in_job.channel import Kind
from mulligan.adapters.slurm.in_job.file_patterns import full_name, is_truncated, open_output, write_all
from mulligan.adapters.slurm.in_job.step_folder import ScriptAttempt

# A longer line is written before its end has come.
_LONGEST_LINE = 1 << 20


class StepOutput:
    """Writes the tasks' lines whole, so that they do not tear each other's."""

    def __init__(
        self, given: Mapping[str, str], envs: Sequence[Mapping[str, str]], job: ScriptAttempt
    ) -> None:
        self._width = len(str(len(envs) - 1)) if "label" in given else 0
        self._by_lines = bool(self._width) or (len(envs) > 1 and "unbuffered" not in given)
        self._lock, self._unwritten = threading.Lock(), defaultdict[tuple[int, int], bytes](bytes)
        self._files: dict[tuple[int, int], int] = {}
        # What goes to one of the script's own files must not empty it.
        opened = {} if "interactive" in job["settings"] else {job["error"]: 2, job["output"]: 1}
        appends = given.get("open-mode", "").lower().startswith("a")
        patterns = given.get("output", "all"), given.get("error", given.get("output", "all"))
        for task, env in enumerate(envs):
            for stream, pattern in zip((Kind.STDOUT, Kind.STDERR), patterns, strict=True):
                if pattern in ("all", "-", str(task)):
                    self._files[task, stream] = stream
                    continue
                is_anothers = pattern.isdecimal() and int(pattern) < len(envs)
                if (
                    name := full_name("none" if is_anothers else pattern, env, env["SLURM_STEP_ID"])
                ) not in opened:
                    opened[name] = open_output(name, truncates=is_truncated(pattern, env, appends=appends))
                self._files[task, stream] = opened[name]

    def write(self, task: int, stream: Kind, data: bytes) -> None:
        """Write what a task has printed. No data is its end."""
        with self._lock:
            text = self._unwritten.pop((task, stream), b"") + data
            if self._by_lines and data and len(text) < _LONGEST_LINE:
                cut = text.rfind(b"\n") + 1
                text, self._unwritten[task, stream] = text[:cut], text[cut:]
            if self._width and text:
                label = f"{task:{self._width}}: ".encode()
                text = b"".join(label + line + b"\n" for line in text.removesuffix(b"\n").split(b"\n"))
            write_all(self._files[task, stream], text)


def inputs_of(given: Mapping[str, str], envs: Sequence[Mapping[str, str]]) -> dict[int, list[int]]:
    """Open the step's input. Return the tasks that read each descriptor."""
    pattern, readers = given.get("input", "all"), defaultdict[str | None, list[int]](list)
    is_one_tasks = pattern.isdecimal() and int(pattern) < len(envs)
    for task, env in enumerate(envs):
        if pattern in ("all", "-", str(task)):
            readers[None].append(task)
        else:
            readers[full_name("none" if is_one_tasks else pattern, env, env["SLURM_STEP_ID"])].append(task)
    return {os.open(name, os.O_RDONLY) if name else 0: tasks for name, tasks in readers.items()}


class StepInput:
    """Sends an input to the nodes, as fast as the quickest task on any of them takes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._changed, self._taken = descriptor, threading.Condition(), 0

    def pass_on(self, send: Callable[[bytes], None]) -> None:
        sent = 0
        while data := self._read():
            send(data)
            sent += 1
            with self._changed:
                while self._taken < sent:
                    self._changed.wait()
        send(b"")

    def hear_taken(self, pieces: int) -> None:
        with self._changed:
            self._taken = max(self._taken, pieces)
            self._changed.notify()

    def _read(self) -> bytes:
        with suppress(OSError):
            select([self._descriptor], [], [])
            return os.read(self._descriptor, 1 << 18)
        return b""
