"""The most memory and cpu that the cgroups around this process allow it."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from mulligan.engine.spec.quantities import CPU, MEMORY, Amounts


def limits_of(memory_cgroup: Path | None, cpu_cgroup: Path | None) -> Amounts:
    """Return the tightest limits. Under v2 the cgroups are one. Under v1, no memory limit reads as huge."""
    found = {
        MEMORY: [limit for each in _with_ancestors(memory_cgroup) for limit in _memory_limits(each)],
        CPU: [limit for each in _with_ancestors(cpu_cgroup) for limit in _cpu_limits(each)],
    }
    return {resource: min(limits) for resource, limits in found.items() if limits}


def _with_ancestors(cgroup: Path | None) -> Iterator[Path]:
    return takewhile(
        lambda each: (each / "cgroup.procs").exists(), (cgroup, *cgroup.parents) if cgroup else ()
    )


def _words(*files: Path) -> list[str]:
    try:
        return [word for file in files for word in file.read_text().split()]
    except OSError:
        return []


def _memory_limits(cgroup: Path) -> Iterator[int]:
    yield from map(int, filter(str.isdecimal, _words(cgroup / "memory.max")))
    # This is v1's, and covers the ancestors that a container cannot see.
    if "hierarchical_memory_limit" in (stat := _words(cgroup / "memory.stat")):
        yield int(stat[stat.index("hierarchical_memory_limit") + 1])


def _cpu_limits(cgroup: Path) -> Iterator[int]:
    match _words(cgroup / "cpu.max") or _words(cgroup / "cpu.cfs_quota_us", cgroup / "cpu.cfs_period_us"):
        case [quota, period] if quota.isdecimal():
            yield int(quota) * 1000 // int(period)
