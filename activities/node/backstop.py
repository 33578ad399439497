"""The cgroup that a node's elastic attempts share, so that no spike takes what others have booked."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.setup import NodeSetup


class Backstop:
    def __init__(self, parent: Path, root: Path) -> None:
        """It is named after the node's folder, where the next agent finds it."""
        self.path = parent / f"mulligan-elastic-{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
        self._is_v2 = (parent / "cgroup.controllers").exists()

    @classmethod
    def of(cls, setup: NodeSetup) -> "Backstop | None":
        return cls(Path(setup.cgroup_parent), setup.dirs.root) if setup.cgroup_parent else None

    def make(self, limit: int) -> None:
        if self.path.exists():
            return
        self.path.mkdir()
        if self._is_v2:
            (self.path / "cgroup.subtree_control").write_text("+memory")
            with suppress(OSError):
                (self.path / "cgroup.subtree_control").write_text("+cpu")
        else:
            (self.path / "memory.use_hierarchy").write_text("1")
            (self.path / "memory.oom_control").write_text("0")
        self.resize(limit)

    def resize(self, limit: int) -> None:
        """It blocks while the kernel drops page cache."""
        (self.path / ("memory.max" if self._is_v2 else "memory.limit_in_bytes")).write_text(str(limit))

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()
