"""The cgroup that a node's elastic attempts share, so that no spike takes what others have booked."""

import errno
import hashlib
import mmap
import os
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.setup import NodeSetup

_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


class SharedLimit:
    def __init__(self, parent: Path, root: Path) -> None:
        """The cgroup is named after the node's folder, so that the next agent finds it."""
        self.path = parent / f"mulligan-elastic-{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}"
        self._is_v2 = (parent / "cgroup.controllers").exists()
        self._limit = self.path / ("memory.max" if self._is_v2 else "memory.limit_in_bytes")

    @classmethod
    def of(cls, setup: NodeSetup) -> "SharedLimit | None":
        return cls(Path(setup.cgroup_parent), setup.dirs.root) if setup.cgroup_parent else None

    def make(self, limit: int) -> None:
        """Create the cgroup, or raise the limit of the one that earlier attempts left. Neither blocks."""
        if not self.path.exists():
            self.path.mkdir()
            if self._is_v2:
                (self.path / "cgroup.subtree_control").write_text("+memory")
                with suppress(OSError):
                    (self.path / "cgroup.subtree_control").write_text("+cpu")
            else:
                (self.path / "memory.use_hierarchy").write_text("1")
                (self.path / "memory.oom_control").write_text("0")
        elif self._read_limit() >= limit:
            return
        self._limit.write_text(str(limit))

    def has_limit(self, limit: int) -> bool:
        # The kernel keeps whole pages.
        return 0 <= limit - self._read_limit() < mmap.PAGESIZE

    def resize(self, limit: int) -> None:
        """Set the limit, blocking while the kernel drops page cache. Refuse one that the attempts exceed."""
        # v1 refuses by itself. v2 would kill at once, and maybe not the attempt that the node has chosen.
        if self._is_v2 and self._unreclaimable() > limit:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        self._limit.write_text(str(limit))

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _read_limit(self) -> float:
        return float(self._limit.read_text().replace("max", "inf"))

    def _unreclaimable(self) -> int:
        stat = dict(map(str.split, (self.path / "memory.stat").read_text().splitlines()))
        return int((self.path / "memory.current").read_text()) - sum(int(stat[each]) for each in _RECLAIMABLE)
