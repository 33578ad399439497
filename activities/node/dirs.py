"""Where a node keeps things. No id or name can lead outside these folders."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from mulligan.activities.current_folder import full_path
from mulligan.activities.node.files.attempt_dir import AttemptDir, PackDir, read_json, write_json
from mulligan.engine.attempt.folder_names import attempt_folder, job_folder, safe_name
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.words import printable

CHECKPOINT_DRAFT = "checkpoint.draft"
_OWNER = "job.json"


def mulligan_home() -> Path:
    named = os.environ.get("MULLIGAN_HOME") or platformdirs.user_data_dir("mulligan")
    return full_path(Path(named).expanduser())


def pilots_folder(home: Path, pool: str) -> Path:
    return home / "pilots" / safe_name(pool)


def owner_of(folder: Path) -> str:
    return str(read_json(folder / _OWNER) or folder.name.rpartition("-")[0])


def _note_owner(folder: Path, attempt: AttemptId) -> None:
    """Write the job's id into its folder, unless the folder's name gives it."""
    if owner_of(folder) != attempt.job:
        # Another replica may be writing the same, and have moved the draft into place.
        with suppress(FileNotFoundError):
            write_json(folder / _OWNER, attempt.job)


@dataclass(frozen=True)
class NodeDirs:
    root: Path
    shared: Path | None = None
    # The root goes with the node, so scratch folders are in the shared one too.
    is_root_brief: bool = False

    @classmethod
    def of_pilot(cls, home: Path, pool: str, root: Path) -> "NodeDirs":
        return cls(root, pilots_folder(home, pool), is_root_brief=True)

    @classmethod
    def of(cls, home: Path, pool: str, node: str, shared: Path | None = None) -> "NodeDirs":
        return cls(home / "nodes" / safe_name(pool) / safe_name(node), shared and shared / safe_name(pool))

    @property
    def live(self) -> Path:
        """The folder with one file for each attempt whose end has not been reported."""
        return self.root / "live"

    @property
    def cache(self) -> Path:
        """The folder of files from the store, each named by its digest."""
        return self.root / "cache"

    @property
    def lasting_root(self) -> Path:
        """The folder for what the next agent, or for a pilot the next pilot, should find."""
        return self.shared if self.is_root_brief and self.shared else self.root

    @property
    def images(self) -> Path:
        return self.lasting_root / "images" if self.is_root_brief else self.cache

    @property
    def stores(self) -> Path:
        """The file that lists the stores which the node has used, and so helps to clean up."""
        return self.lasting_root / "stores.json"

    @property
    def stores_of_people(self) -> Path:
        """The file that lists people's parts of stores, which are cleaned up with their rights."""
        return self.root / "stores-of-people.json"

    @property
    def stop(self) -> Path:
        """The file that tells the node's agent to drain it and leave."""
        return self.root / "stop"

    @property
    def room_table(self) -> Path:
        return self.root / "room-1"

    @property
    def disk_note(self) -> Path:
        """The file with the room that the node last measured."""
        return self.root / "disk.json"

    def live_entry(self, attempt: AttemptId) -> Path:
        return self.live / f"{job_folder(attempt)}-{attempt_folder(attempt)}.json"

    def client_settings(self, *, is_own: bool) -> Path:
        """Return the file by which a job reaches the pool: as the agent's own user, or as another."""
        return self.root / ("own-client.json" if is_own else "client.json")

    def attempt(self, attempt: AttemptId) -> AttemptDir:
        path = self.job(attempt) / attempt_folder(attempt)
        return AttemptDir(path, self.log(attempt) if self.is_root_brief else None)

    def pack(self, attempt: AttemptId) -> PackDir:
        return PackDir(self.job(attempt) / attempt_folder(attempt))

    def job(self, attempt: AttemptId) -> Path:
        return self.root / f"jobs/{job_folder(attempt)}"

    def scratch_as_text(self, attempt: AttemptId) -> str:
        return printable(str(self.attempt(attempt).scratch))

    def log(self, attempt: AttemptId) -> Path:
        return self.lasting(attempt) / attempt_folder(attempt)

    def checkpoint(self, attempt: AttemptId) -> Path:
        return self.lasting(attempt) / "checkpoint"

    def checkpoint_note(self, attempt: AttemptId) -> Path:
        """Return the file that says what the checkpoint folder held, and which attempt had it last."""
        return self.lasting(attempt) / "checkpoint.json"

    def checkpoint_draft(self, attempt: AttemptId) -> Path:
        return self.lasting(attempt) / CHECKPOINT_DRAFT

    def note_owner(self, attempt: AttemptId) -> None:
        self.note_owner_of_logs(attempt)
        self.note_owner_locally(attempt)

    def note_owner_of_logs(self, attempt: AttemptId) -> None:
        _note_owner(self.lasting(attempt), attempt)

    def note_owner_locally(self, attempt: AttemptId) -> None:
        _note_owner(self.job(attempt), attempt)

    def lasting(self, attempt: AttemptId) -> Path:
        return (self.shared or self.root) / f"jobs/{job_folder(attempt)}"
