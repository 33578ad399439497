"""Where a node keeps things. No id or name can lead outside these folders."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import platformdirs

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.engine.job.node_messages import AttemptId
from mulligan.engine.model import timestamp

_OWNER = "job.json"


def mulligan_home() -> Path:
    return (
        Path(os.environ.get("MULLIGAN_HOME") or platformdirs.user_data_dir("mulligan"))
        .expanduser()
        .absolute()
    )


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", text)


@lru_cache(1024)
def _job_folder(attempt: AttemptId) -> str:
    digest = hashlib.sha256(f"{attempt.job}@{timestamp(attempt.submitted_at)}".encode()).hexdigest()
    return f"{_safe(attempt.job)[:60]}-{digest[:12]}"


def _attempt_folder(attempt: AttemptId) -> str:
    return f"{attempt.number}.{attempt.rank}" if attempt.rank else str(attempt.number)


def owner_of(job_folder: Path) -> str:
    return str(read_json(job_folder / _OWNER) or job_folder.name.rpartition("-")[0])


def _note_owner(job_folder: Path, attempt: AttemptId) -> None:
    """Only where the folder's name does not give the job's id."""
    if owner_of(job_folder) != attempt.job:
        # Another replica may be writing the same, and have moved the draft into place.
        with suppress(FileNotFoundError):
            write_json(job_folder / _OWNER, attempt.job)


@dataclass(frozen=True)
class NodeDirs:
    root: Path
    shared: Path | None = None

    @classmethod
    def of(cls, home: Path, pool: str, node: str, shared: Path | None = None) -> "NodeDirs":
        return cls(home / "nodes" / _safe(pool) / _safe(node), shared and shared / _safe(pool))

    @property
    def live(self) -> Path:
        """One file for each attempt whose end has not been reported."""
        return self.root / "live"

    def live_entry(self, attempt: AttemptId) -> Path:
        return self.live / f"{_job_folder(attempt)}-{_attempt_folder(attempt)}.json"

    def attempt(self, attempt: AttemptId) -> AttemptDir:
        return AttemptDir(self.root / "jobs" / _job_folder(attempt) / _attempt_folder(attempt))

    def log(self, attempt: AttemptId) -> Path:
        return self._lasting(attempt) / _attempt_folder(attempt)

    def checkpoint(self, attempt: AttemptId) -> Path:
        return self._lasting(attempt) / "checkpoint"

    def note_owner(self, attempt: AttemptId) -> None:
        self.note_owner_of_logs(attempt)
        self.note_owner_locally(attempt)

    def note_owner_of_logs(self, attempt: AttemptId) -> None:
        _note_owner(self._lasting(attempt), attempt)

    def note_owner_locally(self, attempt: AttemptId) -> None:
        _note_owner(self.attempt(attempt).path.parent, attempt)

    def _lasting(self, attempt: AttemptId) -> Path:
        return (self.shared or self.root) / "jobs" / _job_folder(attempt)
