"""An attempt's folder: all that its supervisor and the agent share.

Neither ever signals the other, so a reused pid can do no harm. The supervisor imports this module, so it
uses the standard library alone.
"""

import json
from pathlib import Path
from typing import Any, TypedDict


class Launch(TypedDict):
    # The init commands, and last the job's own.
    commands: list[list[str]]
    start_window: float
    env: dict[str, str]
    cwd: str
    umask: int
    memory: int
    time_limit: float | None
    grace_period: float
    cgroup_parent: str | None
    log_dir: str
    log_limit: int


class Result(TypedDict):
    format: int
    ending: str
    exit_code: int | None
    peak_memory: int | None
    enforcement: str | None
    stderr_tail: str
    message: str | None
    started_at: float | None
    finished_at: float


def write_json(path: Path, value: object) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def read_json(path: Path) -> Any:
    """None if there is no file, or a power cut emptied it."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


class AttemptDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        # From the agent: what to run, until when on the monotonic clock, and why to stop early.
        self.launch = path / "launch.json"
        self.lease = path / "lease.json"
        self.stop = path / "stop.json"
        # From the supervisor. `started` exists before the command does, so nothing starts twice.
        self.started = path / "started.json"
        self.result = path / "result.json"
        self.errors = path / "supervisor.log"
        # From the job.
        self.value = path / "out" / "result.json"
        # A FIFO that the supervisor holds open for as long as it lives.
        self.alive = path / "alive"
