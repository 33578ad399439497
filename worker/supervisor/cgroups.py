"""Memory limits that the kernel enforces, in cgroups made beneath the agent's own."""

import os
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_AGENT_LEAF = "mulligan-agent"


def _read_counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


def _write_if_present(path: Path, value: int) -> None:
    if path.exists():
        path.write_text(str(value))


def _is_v2(path: Path) -> bool:
    return (path / "cgroup.controllers").exists()


class Cgroup:
    kills_at_limit = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._v2 = _is_v2(path.parent)
        self.name = "cgroup-v2" if self._v2 else "cgroup-v1"

    def create(self, memory: int) -> None:
        self.path.mkdir()
        if self._v2:
            (self.path / "memory.max").write_text(str(memory))
            _write_if_present(self.path / "memory.swap.max", 0)
        else:
            (self.path / "memory.limit_in_bytes").write_text(str(memory))
            _write_if_present(self.path / "memory.memsw.limit_in_bytes", memory)
            _write_if_present(self.path / "memory.swappiness", 0)
            # A child inherits a disabled OOM killer, and would hang at its limit.
            (self.path / "memory.oom_control").write_text("0")

    def admit(self, pid: int) -> None:
        (self.path / "cgroup.procs").write_text(str(pid))

    def pids(self) -> list[int]:
        found: list[int] = []
        for folder, _, _ in os.walk(self.path):
            with suppress(OSError):
                found += map(int, Path(folder, "cgroup.procs").read_text().split())
        return found

    def memory(self) -> int:
        """What the kernel cannot reclaim. Page cache is left out."""
        stat = _read_counters(self.path / "memory.stat")
        counters = ("anon", "shmem") if self._v2 else ("total_rss", "total_shmem")
        return sum(stat.get(counter, 0) for counter in counters)

    def ran_out(self) -> bool:
        events = _read_counters(self.path / ("memory.events" if self._v2 else "memory.oom_control"))
        return events["oom_kill"] > 0

    def close(self) -> None:
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()


def own_memory_cgroup(memberships: str, mounts: str) -> Path | None:
    """From the text of /proc/self/cgroup and /proc/self/mountinfo."""
    own: dict[str, Path] = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(path))
    in_v1 = "memory" in own
    for line in mounts.splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = mount.split()[3:5]
        kind, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        if (kind == "cgroup" and "memory" in options) if in_v1 else kind == "cgroup2":
            member_of = own.get("memory" if in_v1 else "")
            if member_of and member_of.is_relative_to(root) and ".." not in member_of.parts:
                return point / member_of.relative_to(root)
    return None


def _is_kept_by_systemd(cgroup: Path) -> bool:
    """A user can write to their undelegated units, but systemd strips the limits there when it reloads."""
    if cgroup.suffix not in (".scope", ".service"):
        return False
    manager = "--user" if any(each.match("user@*.service") for each in cgroup.parents) else "--system"
    ask = ["systemctl", manager, "show", "--property=LoadState,Delegate", "--", cgroup.name]
    try:
        answer = subprocess.run(ask, capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return {b"LoadState=loaded", b"Delegate=no"} <= set(answer.split())


def delegate(cgroup: Path, ours: Collection[int]) -> Path:
    """A v2 cgroup cannot both hold processes and limit children, so ours step down into a leaf."""
    if cgroup.name == _AGENT_LEAF:
        cgroup = cgroup.parent
    if "memory" not in (cgroup / "cgroup.subtree_control").read_text().split():
        members = [int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()]
        has_memory = "memory" in (cgroup / "cgroup.controllers").read_text().split()
        if not has_memory or not set(members) <= set(ours) or _is_kept_by_systemd(cgroup):
            raise PermissionError(f"{cgroup} is not delegated to us")
        (cgroup / _AGENT_LEAF).mkdir(exist_ok=True)
        for pid in members:
            with suppress(ProcessLookupError):
                Cgroup(cgroup / _AGENT_LEAF).admit(pid)
        (cgroup / "cgroup.subtree_control").write_text("+memory")
    return cgroup


def find_cgroup_parent(ours: Collection[int]) -> Path | None:
    """The cgroup in which attempts can get their own, proved by making one. Only `ours` may be moved."""
    try:
        parent = own_memory_cgroup(
            Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text()
        )
        if parent is None:
            return None
        if _is_v2(parent):
            parent = delegate(parent, ours)
        trial = Cgroup(parent / f"mulligan-trial-{os.urandom(4).hex()}")
        try:
            trial.create(64 << 20)
            trial.ran_out()
        finally:
            trial.close()
    except (OSError, KeyError):
        return None
    return parent
