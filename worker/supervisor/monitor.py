"""Watches one running command until nothing of it is left."""

import os
import selectors
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import psutil

from mulligan.activities.node.files.attempt_dir import AttemptDir, ComingEnd, Launch, read_json
from mulligan.activities.node.files.redaction import Redactor, masked_in
from mulligan.engine.attempt.own_oom_report import SEARCHED_BYTES, reports_death
from mulligan.engine.words import printable
from mulligan.worker.supervisor.background_log import BackgroundLog
from mulligan.worker.supervisor.container import Terminator
from mulligan.worker.supervisor.disk_watch import DiskWatch
from mulligan.worker.supervisor.governor import Governor
from mulligan.worker.supervisor.launcher import exit_code_of
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.shm_files import ShmFiles
from mulligan.worker.supervisor.signals import signal_at_once
from mulligan.worker.supervisor.spikes import Spikes
from mulligan.worker.supervisor.stop_terms import KILLED, TERMINATED, CourteousStop, read_stop_terms
from mulligan.worker.supervisor.use_recorder import UseRecorder

STDERR_TAIL_BYTES = 4096
_FIRST_TICK = 0.01
_SLOWEST_TICK = 0.1
# With no kernel behind it, a job may take all that it can between two looks.
_SLOWEST_TICK_OF_A_WATCHDOG = 0.04
_MOST_CPU_SHARE = 0.05
# How long after the kernel's word of an OOM its kill is looked for.
_OOM_KILL_SECONDS = 0.1
# How long after its command's SIGTERM a supervisor's own still counts as the same event.
_SAME_SIGTERM_SECONDS = 0.5
LONGEST_WAIT = 5.0
# How long after its command's exit Apptainer is taken to hang.
_RUNTIME_SECONDS = 30
_MOST_NAMES = 5
_LONGEST_NAME = 40


def names_of(pids: list[int]) -> list[str]:
    """Return the processes' names, but never their arguments, which may hold secrets and reach Temporal."""
    names = []
    for pid in pids:
        with suppress(psutil.Error):
            names.append(psutil.Process(pid).name())
    return names


def describe_killed(names: list[str], waited: float) -> str:
    counts = Counter(printable(name[:_LONGEST_NAME]).replace("\n", " ") for name in names)
    listed = [name if number == 1 else f"{name} ({number})" for name, number in counts.items()]
    shown = ", ".join(listed[:_MOST_NAMES]) + (" and others" if len(listed) > _MOST_NAMES else "")
    return (
        f"Killed what the command left running, {waited:.0f}s after it exited: {shown}. "
        "What that was writing may be cut short. Have the command wait for it, or stop it."
    )


class AttemptMonitor:
    def __init__(
        self,
        folder: AttemptDir,
        launch: Launch,
        limit: MemoryLimit,
        log: BackgroundLog,
        stdout: int,
        shm: ShmFiles,
        governor: Governor,
        disk: DiskWatch,
    ) -> None:
        self._disk = disk
        self._folder, self._launch, self._limit, self._log = folder, launch, limit, log
        # Each step has its own pipe for standard error, and `_stderr` is the latest step's.
        self._stdout, self._stderr = stdout, -1
        self._governor, self._pause = governor, governor.pause
        self._terminator = Terminator(limit, governor.pause, launch)
        self._is_alarmed = False
        self._shm, self._spikes = shm, Spikes()
        self._use = UseRecorder(folder, launch, limit, governor, self._spikes)
        self.secrets = [launch["env"][name] for name in launch.get("secret_names", ())]
        self._redactors = {stdout: Redactor(self.secrets)}
        self._commands = list(launch["commands"])
        self.ending: str | None = None
        self.exit_code: int | None = None
        self.peak_memory = 0
        # Whether it was killed for want of room on its node.
        self.gave_way = False
        # Every process of the attempt is waited for by another, and in the end by us.
        self.cpu_seconds = 0.0
        self.written_bytes = 0
        self.last_words = bytearray()
        self.has_runtime_died = False
        # Says what the command left running, if that had to be killed.
        self.leftovers_message: str | None = None
        self._exited_at = 0.0
        self._terminate_at = self._kill_at = float("inf")
        # Set once the job has left terms for its stop.
        self.courtesy: CourteousStop | None = None
        self._oom_notice: int | None = None
        self._has_grace_after_oom = False
        self._told_to_quit = False
        self._wakeups, self._bell = os.pipe()
        self._selector = selectors.DefaultSelector()
        for pipe in (stdout, self._wakeups):
            self._selector.register(pipe, selectors.EVENT_READ)
        os.set_blocking(self._bell, False)
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._quit)
        if folder.pack and folder.pack.quitting.exists():
            # The signal came between two indices.
            self._quit()

    def close(self) -> None:
        self._use.close()
        signal.set_wakeup_fd(-1)
        self._selector.close()
        os.close(self._wakeups)
        os.close(self._bell)

    @property
    def unfinished_init(self) -> int | None:
        """The number, from 1, of the init command that has not finished, if there is one."""
        return len(self._launch["commands"]) - len(self._commands) if self._commands else None

    @property
    def stderr_tail(self) -> str:
        return self.last_words[-STDERR_TAIL_BYTES:].decode(errors="replace")

    def begin_step(self, stderr: int) -> None:
        """Take a new step's standard error. What an earlier step says, or left running, is not its tail."""
        self._drain()
        self._stderr, self.last_words, self.has_runtime_died = stderr, bytearray(), False
        self._redactors[stderr] = Redactor(self.secrets)
        self._selector.register(stderr, selectors.EVENT_READ)

    def until_gone(self, start: Callable[[list[str]], int], after_look: Callable[[], None]) -> None:
        """Run the commands one after another, until nothing is left. Each is timed from its own start."""
        command = start(self._commands.pop(0))
        began = self._pause.clock()
        next_look = time.monotonic() + _FIRST_TICK
        while True:
            wake_at = min(next_look, self._governor.heed_alarm(self._selector))
            # While the log is behind, the pipes fill and hold the command up. The looks go on.
            if self._log.wait_for_room(max(wake_at - time.monotonic(), 0)):
                self._pump(max(wake_at - time.monotonic(), 0))
            if self._is_alarmed:
                self._is_alarmed = False
                self._governor.answer_alarm(self._selector, self._govern)
            if self._shm.has_news:
                self._shm.judge_new(self._limit.pids, self._limit.path)
                if self._shm.undecided:
                    next_look = min(next_look, time.monotonic() + _FIRST_TICK)
            self._reap(command)
            now = time.monotonic()
            has_next_step = (
                (self.exit_code, self.ending) == (0, None) and self._commands and not self._limit.ran_out()
            )
            if has_next_step and not self._pause.is_on:
                self.exit_code, command = None, start(self._commands.pop(0))
                began, next_look = self._pause.clock(), now
            if self.exit_code is not None and self.ending is None and not has_next_step:
                # A service manager signals the command along with us, and it may die before we look.
                if self._limit.ran_out() or self._told_to_quit:
                    self._end("oom" if self._limit.ran_out() else "drained", grace=0)
                else:
                    self.ending, self._exited_at = "exited", self._pause.clock()
                next_look = now
            if now >= next_look:
                cpu_before = time.thread_time()
                self._shm.judge_new(self._limit.pids, self._limit.path)
                if self.exit_code is None:
                    self._spikes.sample(self._limit.pids())
                self._look(elapsed := self._pause.clock() - began)
                after_look()
                affordable = min((time.thread_time() - cpu_before) / _MOST_CPU_SHARE, 1)
                calm = min(elapsed + self._pause.current_seconds, self._governor.calm_seconds)
                slowest = _SLOWEST_TICK if self._limit.kills_at_limit else _SLOWEST_TICK_OF_A_WATCHDOG
                next_look = now + max(min(_FIRST_TICK + calm / 50, slowest), affordable)
                alive = self._kill() if self._must_kill else None
                if self.exit_code is not None and not (self._limit.pids() if alive is None else alive):
                    break
                self._use.look(self.cpu_seconds)
        self._reap(command)
        self._spikes.sample([])
        if self._has_grace_after_oom:
            # Its policy was asked about this code, whatever its traps made of it.
            self.exit_code = KILLED
        self.peak_memory = max(self._governor.peak_memory, self._spikes.highest(self._limit.peak_bounds))
        if self.ending == "exited" and self._limit.ran_out():
            # What the command left running was killed for its memory.
            self.ending = "oom"
        self._use.finish(self.peak_memory, self.cpu_seconds, ran_out=self._has_met_limit)
        self._drain()
        for pipe in self._redactors:
            self._keep(pipe, b"")
        if (self.ending, self.exit_code) == ("exited", TERMINATED) and self._is_told_to_quit_soon():
            self.ending = "drained"
        if (self.ending, self.exit_code) == ("exited", 0) and os.path.lexists(self._folder.write_failed):
            self.exit_code = 1
        if self.ending in ("exited", "timeout") and os.path.lexists(self._folder.requeue):
            self.ending = "requeued"

    @property
    def mean_booking(self) -> int | None:
        return self._use.mean_booking

    @property
    def _has_met_limit(self) -> bool:
        is_oom = self.ending == "oom" and self._limit.ran_out()
        return is_oom and not self._limit.was_killed_from_outside(self.exit_code)

    @property
    def _must_kill(self) -> bool:
        """Whether a stop's grace has passed, or, pauses aside, that of what the command left running."""
        has_waited = self._has_exited_for(min(LONGEST_WAIT, self._launch["grace_period"]))
        return time.monotonic() >= self._kill_at or has_waited

    def _has_exited_for(self, seconds: float) -> bool:
        return bool(self._exited_at) and self._pause.clock() >= self._exited_at + seconds

    def _kill(self) -> bool:
        """Kill all that is left of the attempt. Return whether there was anything to kill."""
        has_exited = bool(self._exited_at) and self.ending == "exited"
        # Apptainer has yet to pass on the exit code, which it does once it is alone.
        spares_runtime = has_exited and self.exit_code is None and not self._has_exited_for(_RUNTIME_SECONDS)
        pids = self._terminator.leftovers() if spares_runtime else self._limit.pids()
        if has_exited and not self.leftovers_message and (names := names_of(pids)):
            masked = [masked_in(self.secrets, name) for name in names]
            self.leftovers_message = describe_killed(masked, self._pause.clock() - self._exited_at)
        signal_at_once(pids, signal.SIGKILL)
        if self._pause.is_on:
            self._pause.end()
        return bool(pids)

    def _notice_exit_in_container(self) -> None:
        is_cut_short = self.ending or self._told_to_quit or self._limit.ran_out()
        if not (self._commands or is_cut_short) and self._terminator.hold_for_leftovers():
            self.ending, self._exited_at = "exited", self._pause.clock()

    def _is_told_to_quit_soon(self) -> bool:
        give_up = time.monotonic() + _SAME_SIGTERM_SECONDS
        while not self._told_to_quit and time.monotonic() < give_up:
            time.sleep(_FIRST_TICK)
        return self._told_to_quit

    def _govern(self) -> None:
        if self._must_kill:
            self._governor.measure()
            return
        is_ending = self._kill_at < float("inf")
        ending = self._governor.look(has_begun=not self._commands, is_ending=is_ending)
        # A command that has just finished has nothing left to give.
        if ending and self._limit.pids():
            if self.ending in (None, "exited"):
                self.ending, self.gave_way = self.ending and ending, True
            self._end(ending, grace=0)

    def _look(self, elapsed: float) -> None:
        if not self.courtesy and (terms := read_stop_terms(self._folder)):
            self.courtesy = CourteousStop(terms, self._folder, self._limit, self._pause)
            self._oom_notice = self._limit.listen_for_oom(kills_all=terms["tells_its_end"])
            if self._oom_notice is not None:
                self._selector.register(self._oom_notice, selectors.EVENT_READ)
        self._govern()
        self._disk.watch_after(elapsed)
        self._notice_exit_in_container()
        self._terminator.look()
        _, time_limit = read_json(self._folder.time_limit) or (0, self._launch["time_limit"])
        grace = self._launch["grace_period"]
        if self._limit.ran_out() and not self._is_within_grace_after_oom:
            self._end("oom", grace=0)
        if self._disk.has_outgrown and self.exit_code is None and not self.ending:
            self._end("disk", grace=0)
        if self._governor.lease.is_removed:
            self._end("lease-expired", grace=0)
        elif (agent := self._launch.get("only_agent")) and not psutil.pid_exists(agent):
            self._end("drained", grace=0)
        elif reason := self._folder.reason_to_stop():
            self._end(reason, grace=grace)
        elif self._told_to_quit:
            self._end("drained", grace=grace)
        elif os.path.lexists(self._folder.requeue):
            self._end("requeued", grace=grace)
        elif self._log.has_outgrown_disk:
            # Nothing else would end a command that prints for ever into a pipe that `run` holds.
            self._end("exited", grace=0)
        elif self._commands:
            if elapsed >= self._launch["start_window"]:
                self._end("start-timeout", grace=grace)
        elif time_limit and elapsed >= time_limit:
            self._end("timeout", grace=grace)
        elif time_limit and self.courtesy and not self.ending:
            self.courtesy.warn_if_due(elapsed, time_limit)
        is_due = time.monotonic() >= self._terminate_at or self.exit_code is not None
        if is_due and self._terminate_at < self._kill_at:
            self._terminate_at = float("inf")
            self._terminator.terminate()

    @property
    def _is_within_grace_after_oom(self) -> bool:
        return self._has_grace_after_oom and self._governor.measure() <= self._governor.memory_limit

    def coming_end(self, ending: str) -> ComingEnd:
        peak = self._governor.peak_memory
        if ending == "oom" and self._limit.ran_out():
            peak = self._governor.memory_limit if self._limit.kills_at_limit else peak
        own_code = self.exit_code or 0
        codes = {"oom": KILLED, "exited": own_code, "disk": own_code or KILLED, "disk-full": own_code}
        return ComingEnd(
            ending=ending,
            exit_code=codes.get(ending, TERMINATED),
            peak_memory=peak,
            stderr_tail=self.stderr_tail,
            wants_verdict=False,
        )

    def _end(self, ending: str, *, grace: float) -> None:
        """Begin to end the attempt. The first cause is recorded; a later one can only shorten the grace."""
        self._pause.stop_writers()
        if self.ending is None:
            self.ending, notice = ending, 0.0
            if self.courtesy and self.exit_code is None and (grace or ending == "oom"):
                notice, grace = self.courtesy.begin(self.coming_end(ending), grace)
                self._has_grace_after_oom = ending == "oom" and bool(grace)
            if notice:
                self._terminate_at = time.monotonic() + notice
            elif grace:
                self._terminator.terminate()
        is_to_come = grace and self._terminate_at < float("inf")
        self._kill_at = min(self._kill_at, (self._terminate_at if is_to_come else time.monotonic()) + grace)

    def _get_ahead_of_oom(self) -> None:
        """Catch the kernel's kill as it happens, before the victim's parent can act on it."""
        give_up = time.monotonic() + _OOM_KILL_SECONDS
        while not self._limit.ran_out() and time.monotonic() < give_up:
            time.sleep(0.0001)
        if self._limit.ran_out() and not self.ending:
            self._end("oom", grace=0)

    def _quit(self, *_: object) -> None:
        self._told_to_quit = True
        with suppress(OSError):
            self._folder.quitting.touch()

    def _drain(self) -> None:
        """Read what the pipes hold. Any process may have been handed one, so this awaits no end."""
        for _ in range(64):
            if not self._pump(0):
                break

    def _pump(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fd == self._limit.alarm:
                self._is_alarmed = True
                continue
            data = os.read(key.fd, 1 << 16)
            if key.fd == self._oom_notice:
                self._get_ahead_of_oom()
            elif not data:
                self._selector.unregister(key.fd)
            elif key.fd != self._wakeups:
                self._keep(key.fd, data)
        return any(key.fd != self._limit.alarm for key, _ in ready)

    def _keep(self, pipe: int, data: bytes) -> None:
        data = self._redactors[pipe].feed(data)
        self._log.write(data, is_stderr=pipe != self._stdout)
        if pipe == self._stderr:
            self._disk.hear(data)
            line_start = self.last_words.rfind(b"\n") + 1
            self.last_words += data
            self.has_runtime_died |= reports_death(self.last_words[line_start:])
            del self.last_words[:-SEARCHED_BYTES]

    def _reap(self, command: int) -> None:
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                self._spikes.add(usage)
                self.cpu_seconds += usage.ru_utime + usage.ru_stime
                self.written_bytes += usage.ru_oublock * 512
                if pid == command and self.exit_code is None:
                    self.exit_code = exit_code_of(status)
