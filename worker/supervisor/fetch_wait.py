"""Holds an attempt back until its agent has fetched its files, within its start window."""

import signal
import time

from mulligan.activities.node.files.attempt_dir import AttemptDir, FetchState, Launch, read_json
from mulligan.worker.supervisor.background_log import BackgroundLog
from mulligan.worker.supervisor.lease import Lease

_TICK = 0.02


def wait_for_fetch(folder: AttemptDir, launch: Launch, log: BackgroundLog) -> tuple[str, str | None] | None:
    """Wait for the attempt's files. Return an ending and its message if it is not to start."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    lease = Lease(folder, counts_sleep=launch.get("lease_counts_sleep", True))
    give_up, cause = time.monotonic() + launch["start_window"], None
    while not lease.has_ended():
        if reason := read_json(folder.stop) or (signals and "drained"):
            return reason, None
        fetch = read_json(folder.fetch) or FetchState(state="waiting", message=None)
        if fetch["state"] != "waiting":
            return None if fetch["state"] == "done" else (fetch["state"], fetch["message"])
        if fetch["message"] and not cause:
            log.write(f"mulligan: waiting, because the node {fetch['message']}\n".encode(), is_stderr=True)
        cause = fetch["message"] or cause
        if time.monotonic() >= give_up:
            return "start-timeout", f"The node {cause or 'was still fetching its files.'}"
        time.sleep(_TICK)
    return "lease-returned", "The node did not get to start the job."
