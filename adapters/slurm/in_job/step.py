"""A step that runs: it starts its tasks on their nodes, hears them out, and gives `srun` its exit code."""

import json
import math
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from subprocess import Popen, TimeoutExpired
from typing import IO

from mulligan.activities.node.files import terminals
from mulligan.adapters.slurm.host_lists import compress_numbers
from mulligan.adapters.slurm.in_job.channel import Channel, Kind
from mulligan.adapters.slurm.in_job.file_patterns import write_all
from mulligan.adapters.slurm.in_job.gang import in_thread, key_of
from mulligan.adapters.slurm.in_job.pmi import PmiServer
from mulligan.adapters.slurm.in_job.pmix import TASK_SIGNALS
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_streams import StepInput, StepOutput
from mulligan.adapters.slurm.in_job.tasks import LocalTasks, StepLaunch
from mulligan.engine.errors import UnavailableError

_KILL_SECONDS, _LONGEST_WAIT = 30.0, 0.5


def say(text: str) -> None:
    with suppress(OSError):
        print(f"srun: {text}", file=sys.stderr, flush=True)


class RunningStep:
    def __init__(
        self,
        name: str,
        launches: Mapping[int, StepLaunch],
        output: StepOutput,
        folder: StepFolder,
        pmix_server: Popen[bytes] | None,
    ) -> None:
        """`launches` has what each of the job's nodes is to start."""
        self._name, self._launches, self._output, self._folder = name, launches, output, folder
        self._job, self._pmix_server = folder.allocation(), pmix_server
        self._node_of = {task["number"]: node for node, each in launches.items() for task in each["tasks"]}
        self._nodes: dict[int, LocalTasks | Channel] = {}
        self._ends: SimpleQueue[tuple[int, int]] = SimpleQueue()
        self._statuses: dict[int, int] = {}
        self._write_error: OSError | None = None
        self._kill_at, self._has_started = math.inf, threading.Event()
        self._is_ending = False
        order = list(launches)
        nodes = [order.index(node) for _, node in sorted(self._node_of.items())]
        self._pmi = PmiServer(
            f"step_{name}_{os.getpid()}", nodes, lambda *reply: self._send(Kind.PMI, *reply)
        )

    def run(
        self,
        inputs: Sequence[int],
        *,
        time_limit: float,
        patience: float,
        ends_on_failure: bool,
        has_terminal: bool = False,
    ) -> int:
        """Run to the end. `patience` is how long the other tasks get once one has ended."""
        self._inputs = list(map(StepInput, inputs))
        with ExitStack() as lent:
            if has_terminal:
                lent.enter_context(terminals.raw_terminal())
                signal.signal(signal.SIGWINCH, lambda *_: in_thread(self._pass_on_window))
            self._start()
            self._until_ended(time_limit, patience, ends_on_failure=ends_on_failure)
        if self._write_error:
            raise self._write_error
        self._report()
        codes = [each if each >= 0 else 128 - each for each in self._statuses.values()]
        with suppress(TimeoutExpired):
            if self._pmix_server and (aborted := self._pmix_server.wait(_KILL_SECONDS)):
                return next(filter(None, codes), aborted)
        return self._pmi.abort_code or max(codes)

    def _until_ended(self, time_limit: float, patience: float, *, ends_on_failure: bool) -> None:
        for number, each in enumerate(self._inputs):
            in_thread(each.pass_on, partial(self._send_input, number))
        if self._pmix_server:
            in_thread(self._relay, self._pmix_server.stderr)
        stop_at = time.monotonic() + time_limit
        while len(self._statuses) < len(self._node_of):
            with suppress(Empty):
                task, status = self._ends.get(timeout=_LONGEST_WAIT)
                self._statuses[task], stop_at = status, min(stop_at, time.monotonic() + patience)
                if status and (ends_on_failure or self._pmi.unfinished):
                    self._stop(f"task {task} has failed")
            if self._write_error or self._pmi.abort_code is not None:
                self._stop("a task has aborted it" if not self._write_error else "")
            if self._pmix_server and self._pmix_server.poll():
                self._stop("Open MPI has aborted it")
            if time.monotonic() >= stop_at:
                self._stop("DUE TO TIME LIMIT")
            if time.monotonic() >= self._kill_at:
                self._signal(signal.SIGKILL)

    def _pass_on_window(self) -> None:
        self._has_started.wait()
        with suppress(OSError):
            self._send(Kind.RESIZE, 0, json.dumps(terminals.window(0)).encode())

    def _start(self) -> None:
        key = key_of(self._job["settings"].get("gang_key", ""), self._job["env"])
        # Every node is reached before any task starts.
        for node in self._launches.keys() - {self._job["rank"]}:
            member = self._job["members"][node]
            try:
                self._nodes[node] = Channel.to(member["address"], member["port"], key)
            except OSError as error:
                place = f"{member['address']}, port {member['port']}"
                raise UnavailableError(f"cannot reach {place}: {error.strerror or error}.") from None
        for number in TASK_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: in_thread(self._pass_on, number))
        for node, launch in self._launches.items():
            if isinstance(channel := self._nodes.get(node), Channel):
                channel.send(Kind.LAUNCH, data=json.dumps(launch).encode())
        if own := self._launches.get(self._job["rank"]):
            self._nodes[self._job["rank"]] = LocalTasks(own, self._folder, self._hear)
        self._has_started.set()
        for node, channel in self._nodes.items():
            if isinstance(channel, Channel):
                in_thread(self._listen, node, channel)

    def _listen(self, node: int, channel: Channel) -> None:
        running = {task["number"] for task in self._launches[node]["tasks"]}
        with suppress(OSError):
            while running:
                kind, task, data = channel.receive()
                self._hear(kind, task, data)
                running -= {task} if kind is Kind.EXIT else set()
        for task in running:
            self._hear(Kind.EXIT, task, str(-signal.SIGKILL).encode())

    def _relay(self, messages: IO[bytes]) -> None:
        """Pass on what Open MPI says, but not its blame for the ranks' ends when they were told to end."""
        with suppress(OSError):
            for line in messages:
                if not (self._is_ending or self._folder.attempt.coming_end.exists()):
                    write_all(2, line)

    def _hear(self, kind: Kind, task: int, data: bytes) -> None:
        if kind is Kind.TAKEN:
            self._inputs[task].hear_taken(int(data))
        if kind is Kind.PMI:
            self._has_started.wait()
            self._pmi.hear(task, data)
        try:
            for stream in (Kind.STDOUT, Kind.STDERR):
                if kind in (stream, Kind.EXIT):
                    self._output.write(task, stream, data if kind is stream else b"")
        except OSError as error:
            self._write_error = error
        if kind is Kind.EXIT:
            self._ends.put((task, int(data)))

    def _send(self, kind: Kind, task: int, data: bytes) -> None:
        with suppress(OSError):
            self._nodes[self._node_of[task]].send(kind, task, data)

    def _send_input(self, number: int, data: bytes) -> None:
        for node, launch in self._launches.items():
            try:
                if launch["readers"][number]:
                    self._nodes[node].send(Kind.STDIN, number, data)
            except ConnectionError:
                continue
            except OSError as error:
                # The tasks would take a part of their input for all of it.
                self._write_error = error

    def _signal(self, number: int) -> None:
        self._is_ending |= number in (signal.SIGTERM, signal.SIGKILL)

        def send(node: LocalTasks | Channel) -> None:
            with suppress(OSError):
                node.send(Kind.SIGNAL, number, b"")

        for node in self._nodes.values():
            in_thread(send, node)

    def _pass_on(self, number: int) -> None:
        self._has_started.wait()
        if number != signal.SIGTERM:
            self._signal(number)
        # When the job is stopped, its tasks get a SIGTERM of their own, and their grace.
        elif not self._folder.attempt.coming_end.exists():
            say("forcing job termination")
            self._signal(signal.SIGKILL)

    def _stop(self, cause: str) -> None:
        if self._kill_at == math.inf and len(self._statuses) < len(self._node_of):
            self._kill_at = time.monotonic() + _KILL_SECONDS
            self._signal(signal.SIGTERM)
            if cause:
                say(f"error: *** STEP {self._name} CANCELLED: {cause} ***")

    def _report(self) -> None:
        alike: dict[tuple[int, int], list[str]] = defaultdict(list)
        for task, status in sorted(self._statuses.items()):
            if status:
                alike[self._node_of[task], status].append(str(task))
        for (node, status), tasks in alike.items():
            how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
            which = f"task{'s' * (len(tasks) > 1)} {compress_numbers(tasks)}"
            say(f"error: {self._job['members'][node]['host']}: {which}: {how}")
