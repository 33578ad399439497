"""An attempt's share of contended cpu, by cgroup weight. Idle cpu stays free to use."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from mulligan.worker.supervisor.cgroups import own_cgroup


@cache
def _own_cpu_cgroup() -> Path | None:
    return own_cgroup("cpu")


class CpuWeight:
    """An attempt's cpu weight, as far as the machine allows. No attempt fails for want of one."""

    def __init__(self, memory_cgroup: Path) -> None:
        self._is_v2 = (memory_cgroup.parent / "cgroup.controllers").exists()
        # Under v1, cpu is a tree of its own.
        parent = memory_cgroup.parent if self._is_v2 else _own_cpu_cgroup()
        self._path = parent / memory_cgroup.name if parent else None
        self._shares_a_parent = False

    def create(self, millicores: int, *, is_elastic: bool) -> None:
        """Set the weight. A core weighs as much as the agent, or any other process, does by default."""
        self._shares_a_parent = is_elastic and self._is_v2
        with suppress(OSError):
            if self._path and self._is_v2:
                _write_weight(self._path, millicores // 10)
                self._weigh_parent()
            elif self._path:
                self._path.mkdir()
                (self._path / "cpu.shares").write_text(str(max(millicores * 1024 // 1000, 10)))

    def admit(self, pid: int) -> None:
        with suppress(OSError):
            if self._path and not self._is_v2:
                (self._path / "cgroup.procs").write_text(str(pid))

    def close(self) -> None:
        """Remove the weight. Call this after the memory's cgroup has gone."""
        with suppress(OSError):
            if self._path and not self._is_v2:
                self._path.rmdir()
            self._weigh_parent()

    def _weigh_parent(self) -> None:
        """Give the parent that a node's elastic attempts share the sum of their weights."""
        if self._path and self._shares_a_parent:
            weights = self._path.parent.glob("*/cpu.weight")
            _write_weight(self._path.parent, sum(int(each.read_text()) for each in weights))


def _write_weight(cgroup: Path, weight: int) -> None:
    with (cgroup / "cpu.weight").open("r+") as file:
        file.write(str(min(max(weight, 1), 10_000)))
