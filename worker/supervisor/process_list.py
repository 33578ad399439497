"""Describes an attempt's processes, for `ps`."""

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import psutil

from mulligan.activities.node.files.redaction import is_named_like_a_secret, masked_in
from mulligan.engine.words import printable, shortened
from mulligan.worker.supervisor.process_memory import resident

# Together these keep an answer well within one of Temporal's payloads.
_MOST_PROCESSES, _MOST_COMMAND_BYTES = 400, 500
_SAMPLE_SECONDS = 0.25


def _named_like_secrets(env: Mapping[str, str]) -> list[str]:
    """Pick more than a log hides, since a garbled command line costs little. A file's path is no secret."""
    named = (value for name, value in env.items() if is_named_like_a_secret(name))
    return [value for value in named if not (value.startswith("/") and os.access(value, os.F_OK))]


def describe_processes(
    pids: Collection[int], secrets: list[str], env: Mapping[str, str], *, is_paused: bool
) -> dict[str, Any]:
    """Return the fields of an `Inside`. This takes a moment, and may hang on a process that does."""
    sizes = {pid: sum(resident(pid)[:2]) for pid in pids}
    largest = sorted(sizes, key=lambda pid: -sizes[pid])[:_MOST_PROCESSES]
    processes, rows, hidden = [], [], {*secrets, *_named_like_secrets(env)}
    for pid in largest:
        with suppress(psutil.Error):
            (process := psutil.Process(pid)).cpu_percent()
            processes.append(process)
            hidden.update(_named_like_secrets(process.environ()))
    time.sleep(_SAMPLE_SECONDS)
    for process in processes:
        with suppress(psutil.Error), process.oneshot():
            # It is masked first, since a secret that was cut would not be recognised.
            command = masked_in(hidden, " ".join(process.cmdline()) or f"[{process.name()}]")
            rows.append(
                {
                    "pid": process.pid,
                    "parent_pid": process.ppid(),
                    "state": "paused" if is_paused else process.status(),
                    "cpu_percent": process.cpu_percent(),
                    "cpu_seconds": round(sum(process.cpu_times()[:2]), 2),
                    "memory_bytes": sizes[process.pid],
                    "elapsed_seconds": round(max(time.time() - process.create_time(), 0)),
                    "command": shortened(printable(command).replace("\n", "\\n"), _MOST_COMMAND_BYTES),
                }
            )
    return {"state": "running", "processes": rows, "left_out": len(sizes) - len(largest)}
