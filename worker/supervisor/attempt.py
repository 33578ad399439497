"""Runs one attempt, and says how it ended."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from mulligan.activities.node.files.attempt_dir import (
    AttemptDir,
    FetchState,
    Launch,
    SupervisorResult,
    boot_id,
    read_jobs_file,
    read_json,
    reserve,
    write_json,
)
from mulligan.activities.node.files.container_files import ContainerDir
from mulligan.activities.node.files.redaction import likely_secrets, masked_in, shows_any
from mulligan.engine.attempt.own_oom_report import reports_oom
from mulligan.engine.words import without_escapes
from mulligan.worker.supervisor.background_log import BackgroundLog
from mulligan.worker.supervisor.cgroups import Cgroup
from mulligan.worker.supervisor.container import apptainer_command, remove_unpacked
from mulligan.worker.supervisor.container_folders import start_folder
from mulligan.worker.supervisor.disk_watch import DiskWatch
from mulligan.worker.supervisor.enclosure import Enclosure, clear_remains
from mulligan.worker.supervisor.governor import Governor
from mulligan.worker.supervisor.growth import release_room
from mulligan.worker.supervisor.image_fetch import ImageFetch
from mulligan.worker.supervisor.launcher import CannotExecuteError, GatedCommand
from mulligan.worker.supervisor.lease import Lease
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.monitor import STDERR_TAIL_BYTES, AttemptMonitor
from mulligan.worker.supervisor.visits import Visits

# Enough for the end of standard error, were every byte of it an escape.
RESULT_BYTES = 32 << 10
_MOST_SEARCHED = 1 << 20
_KILLED_FROM_OUTSIDE = (
    "The kernel killed it below its own limit, because its node's machine or container ran out of memory."
)
_FILES_REMOVED = "The attempt's files on its node were removed, so the node killed it."
_NO_ROOM = "It needed more memory, and its node had no room for that."
_OUTGREW_DISK = (
    "It was stopped, since its standard output took half of the free space on its node. "
    "Have it write to a file."
)
_NO_CALLER = "It is interactive, and its terminal did not connect within its start window."
_ENDING_BY_DISK_USE = {"outgrew": "disk", "suffered": "disk-full"}
# How long a log that makes no progress is waited for: after the command's own exit, and after any other end.
_LOG_PATIENCE, _LOG_PATIENCE_IF_KILLED = 30.0, 1.0
_EPILOG_SECONDS = 10.0
_TICK = 0.02


def wait_for_fetch(
    folder: AttemptDir, launch: Launch, log: BackgroundLog, look: Callable[[], FetchState] | None = None
) -> tuple[str, str | None] | None:
    """Wait for the agent's fetch, or for the one that `look` tells of.

    Return an ending and its message if the attempt is not to start.
    """
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    lease = Lease(folder, counts_sleep=launch.get("lease_counts_sleep", True))
    give_up, cause = time.monotonic() + launch["start_window"], None
    while not lease.has_ended():
        if reason := folder.reason_to_stop() or (signals and "drained"):
            return reason, None
        fetch = (look() if look else read_json(folder.fetch)) or FetchState(state="waiting", message=None)
        if fetch["state"] != "waiting":
            return None if fetch["state"] == "done" else (fetch["state"], fetch["message"])
        if fetch["message"] and not cause:
            log.write(f"mulligan: waiting, because the node {fetch['message']}\n".encode(), is_stderr=True)
        log.wait_for_room(0)
        cause = fetch["message"] or cause
        with suppress(OSError):
            folder.fetch_progress.unlink()
            give_up = time.monotonic() + launch["start_window"]
        if time.monotonic() >= give_up:
            return "start-timeout", f"The node {cause or 'was still fetching its files.'}"
        time.sleep(_TICK)
    return "lease-returned", "The node did not get to start the job."


def _get_ready(
    folder: AttemptDir, launch: Launch, log: BackgroundLog, visits: Visits
) -> tuple[str, str | None] | None:
    """Wait for the attempt's files, for its image, in which its commands are made to run, and its caller."""
    if launch.get("awaits_fetch") and (ended := wait_for_fetch(folder, launch, log)):
        return ended
    if container := launch.get("container"):
        with closing(ImageFetch(folder, launch)) as image:
            if ended := wait_for_fetch(folder, launch, log, image.look):
                return ended
        # Apptainer binds the folder in which it is started, under this name.
        launch["env"]["PWD"] = start_folder(container, launch)
        launch["commands"] = [
            apptainer_command(container, image.file, launch, argv) for argv in launch["commands"]
        ]
        visits.image = image.file
    if launch.get("is_interactive") and (
        ended := wait_for_fetch(folder, launch, log, visits.look_for_terminal)
    ):
        # Another attempt would only wait again.
        return ("refused", _NO_CALLER) if ended[0] == "start-timeout" else ended
    return None


def _result(ending: str, message: str | None = None) -> SupervisorResult:
    return SupervisorResult(
        format=1,
        ending=ending,
        exit_code=None,
        peak_memory=None,
        enforcement=None,
        stderr_tail="",
        message=message,
        started_at=None,
        finished_at=time.time(),
        boot_id=boot_id(),
    )


def _clean_up(started: dict[str, Any]) -> SupervisorResult:
    clear_remains(started)
    result = _result("lease-expired", "The attempt's supervisor was killed, or its machine restarted.")
    result["started_at"] = started.get("at")
    return result


def _pipe(held: ExitStack) -> tuple[int, int]:
    for end in (ends := os.pipe()):
        held.callback(os.close, end)
    return ends


def _run(
    folder: AttemptDir,
    launch: Launch,
    limit: MemoryLimit,
    enclosure: Enclosure,
    log: BackgroundLog,
    held: ExitStack,
    started: list[int],
    governor: Governor,
    visits: Visits,
) -> SupervisorResult:
    """Run the commands, and add each one's pid to `started`, which unlike the file cannot be removed."""
    stdout, stdout_end = _pipe(held)
    pause = governor.pause
    disk = held.enter_context(closing(DiskWatch(folder, launch, log)))
    monitor = AttemptMonitor(folder, launch, limit, log, stdout, enclosure.shm, governor, disk)
    held.callback(monitor.close)
    started_at = time.time()

    def admit(pid: int) -> None:
        limit.admit(pid)
        enclosure.weigh(pid)

    def start(argv: list[str]) -> int:
        stderr, stderr_end = _pipe(held)
        monitor.begin_step(stderr)
        stdin = None if monitor.unfinished_init else launch.get("stdin")
        if visits.terminal and not monitor.unfinished_init:
            command: GatedCommand = visits.start_on_terminal(argv, held)
        else:
            command = GatedCommand(argv, launch, stdin or os.devnull, stdout_end, stderr_end, held)
        admit(command.pid)
        cgroup = str(limit.path) if isinstance(limit, Cgroup) else None
        note = {"pid": command.pid, "born": time.time(), "at": started_at, "cgroup": cgroup}
        note["answers_asks"] = True
        if "container" in launch:
            note["container_session"] = os.getsid(command.pid)
        try:
            write_json(folder.started, note)
        except OSError:
            if not started:
                raise
        # Opening the log or entering the command's folder may have taken any time.
        if not started and Lease(folder, counts_sleep=False).has_ended():
            raise TimeoutError("the lease ended before the command could start")
        started.append(command.pid)
        command.release()
        return command.pid

    try:
        monitor.until_gone(start, lambda: visits.look(limit, pause, admit, monitor.ending))
    except CannotExecuteError as error:
        result = _result("exited", str(error))
        result["exit_code"], result["stderr_tail"] = error.exit_code, str(error)[-STDERR_TAIL_BYTES:]
        log.write(f"mulligan: {error}\n".encode(errors="replace"), is_stderr=True)
        return result

    assert monitor.ending
    is_evicted = monitor.ending in ("oom", "exited") and limit.was_killed_from_outside(monitor.exit_code)
    # At the same size again, one that had grown would run its machine out again.
    has_run_machine_out = is_evicted and governor.has_outgrown_request(monitor.peak_memory)
    ending = "oom" if has_run_machine_out else "evicted" if is_evicted else monitor.ending
    disk_use = disk.outgrowth if ending == "disk" else None
    if ending == "exited" and not log.has_outgrown_disk:
        disk_use = disk.explain_exit(monitor.exit_code, monitor.stderr_tail, monitor.written_bytes)
        ending = _ENDING_BY_DISK_USE.get(disk_use["cause"], ending) if disk_use else ending
    is_at_limit = ending == "oom" and limit.ran_out() and not is_evicted
    last_limit = governor.memory_limit
    peak = max(monitor.peak_memory, last_limit) if is_at_limit else monitor.peak_memory
    result = _result(
        ending, f"That was in init command {init}." if (init := monitor.unfinished_init) else None
    )
    if disk_use:
        result["disk_use"] = disk_use
    if is_evicted:
        result["message"] = " ".join(filter(None, (_KILLED_FROM_OUTSIDE, result["message"])))
    if monitor.gave_way:
        result["message"] = " ".join(filter(None, (_NO_ROOM, result["message"])))
    if monitor.ending == "lease-expired":
        result["message"] = _FILES_REMOVED
    if visits.message:
        result["message"] = " ".join(filter(None, (result["message"], visits.message)))
    if log.has_outgrown_disk:
        result["message"] = " ".join(filter(None, (result["message"], _OUTGREW_DISK)))
    if killed := monitor.leftovers_message:
        result["message"] = " ".join(filter(None, (result["message"], killed)))
        log.write(f"mulligan: {killed}\n".encode(), is_stderr=True)
    result["exit_code"], result["enforcement"], result["started_at"] = (
        monitor.exit_code,
        limit.name,
        started_at,
    )
    if visits.message and not monitor.exit_code:
        # A shell exits with 0 at the end of its input, and nobody has seen this one's work through.
        result["exit_code"] = 128 + signal.SIGHUP
    result["peak_memory"] = min(peak, last_limit) if limit.kills_at_limit else peak
    result["cpu_seconds"] = round(monitor.cpu_seconds, 3)
    result["was_entered"] = visits.was_entered
    result["mean_booking"] = monitor.mean_booking
    result["paused_seconds"] = round(pause.seconds, 3)
    result["stderr_tail"] = monitor.stderr_tail
    if monitor.exit_code == 0:
        result["reports_oom"] = monitor.has_runtime_died
    else:
        result["reports_oom"] = reports_oom(monitor.last_words.decode(errors="replace"), monitor.exit_code)
    # The attempt's `error` comes from this, without the colours that may have kept a secret from being seen.
    hidden = [*monitor.secrets, *likely_secrets(launch["env"])] if result["stderr_tail"] else []
    if hidden and shows_any(hidden, (plain := without_escapes(result["stderr_tail"])).encode()):
        result["stderr_tail"] = masked_in(hidden, plain)
    if monitor.secrets:
        # The agent could not tell: a secret may have been rotated since.
        with suppress(OSError):
            result["leaks_secret"] = shows_any(monitor.secrets, read_jobs_file(folder.value, _MOST_SEARCHED))
    if (courtesy := monitor.courtesy) and (epilog := courtesy.epilog_after(monitor.coming_end(ending))):
        _run_epilog(epilog, launch, limit, held)
    return result


def _run_epilog(argv: list[str], launch: Launch, limit: MemoryLimit, held: ExitStack) -> None:
    """Run the job's own last command. Whatever becomes of it, the attempt's result stands."""
    with suppress(CannotExecuteError, OSError, ValueError):
        nowhere = subprocess.DEVNULL
        command = GatedCommand(argv, launch, os.devnull, nowhere, nowhere, held)
        limit.admit(command.pid)
        command.release()
        give_up = time.monotonic() + _EPILOG_SECONDS
        while not os.waitpid(command.pid, os.WNOHANG)[0] and time.monotonic() < give_up:
            time.sleep(_TICK)


def supervise(folder: AttemptDir) -> SupervisorResult:
    try:
        if folder.started.exists():
            return _clean_up(read_json(folder.started) or {})
        launch: Launch | None = read_json(folder.launch)
        # The launch file holds the job's environment, which should not stay on disk.
        folder.launch.unlink(missing_ok=True)
        with closing(Enclosure()) as enclosure:
            return run_attempt(folder, launch, enclosure)
    finally:
        remove_unpacked(ContainerDir(folder.path).path)


def run_attempt(folder: AttemptDir, launch: Launch | None, enclosure: Enclosure) -> SupervisorResult:
    if not launch or Lease(folder, counts_sleep=False).has_ended():
        return _result("lease-returned", "The node did not get to start the job.")
    if reason := folder.reason_to_stop():
        return _result(reason)
    started: list[int] = []
    log, governor, visits = None, None, Visits(folder, launch)
    try:
        if not enclosure.is_for_batch:
            reserve(folder.result, RESULT_BYTES)
        log = BackgroundLog(
            log_dir := Path(launch["log_dir"]),
            launch["log_limit"],
            has_stream=launch.get("keeps_stdout", False),
            is_local=log_dir == folder.path,
        )
        if ended := _get_ready(folder, launch, log, visits):
            result = _result(*ended)
        else:
            with ExitStack() as held:
                limit, pause = held.enter_context(enclosure.holding(launch))
                governor = Governor(folder, launch, limit, log, pause)
                result = _run(folder, launch, limit, enclosure, log, held, started, governor, visits)
    except OSError as error:
        result = _result("lease-expired" if started else "lease-returned", f"The node failed: {error}.")
    visits.close(result["exit_code"])
    if not folder.pack or (governor and governor.has_moved_booking):
        release_room(folder, launch)
    if stdin := launch.get("stdin"):
        # The node's cache has the input for the next attempt.
        with suppress(OSError):
            Path(stdin).unlink()
    if log:
        log.close(_LOG_PATIENCE if result["ending"] == "exited" else _LOG_PATIENCE_IF_KILLED)
        if lost := log.lost_bytes:
            loss = f"Its log lacks {lost:,} bytes, which its node could not write."
            result["message"] = " ".join(filter(None, (result["message"], loss)))
    return result
