"""Memory limits and cpu weights that the kernel enforces, in cgroups made beneath the agent's own."""

import io
import os
import subprocess
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from mulligan.worker.supervisor.memory_alarms import HighAlarm, ThresholdAlarm
from mulligan.worker.supervisor.spikes import PeakBounds

_AGENT_LEAF = "mulligan-agent"
_MOST_CONTROL_BYTES = 16 << 10
# The most that a cgroup may ever have held, and may still hold for good, for another command to be given it.
_HARMLESS_PEAK, _HARMLESS_USE = 4 << 20, 256 << 10


class OomEvents:
    """Listens for OOMs under v1, which tells the cgroup whose limit was met, and then all beneath it.

    So a cgroup met its own limit if it has heard of more OOMs than its parent. The machine's reach neither.
    """

    def __init__(self, cgroup: Path) -> None:
        with ExitStack() as opened:
            self._own, self._parents = _listen(cgroup, opened), _listen(cgroup.parent, opened)
            self.close = opened.pop_all().close
        self._surplus = 0
        # One of the two may have heard of an OOM before the other was listening.
        _take(self._parents)
        _take(self._own)

    def met_own_limit(self) -> bool:
        self._surplus += _take(self._own) - _take(self._parents)
        return self._surplus > 0


def _listen(cgroup: Path, opened: ExitStack) -> int:
    events = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
    opened.callback(os.close, events)
    with (cgroup / "memory.oom_control").open("rb", buffering=0) as control:
        (cgroup / "cgroup.event_control").write_text(f"{events} {control.fileno()}")
    return events


def _take(events: int) -> int:
    with suppress(BlockingIOError):
        return os.eventfd_read(events)
    return 0


def read_counters(path: Path) -> dict[str, int]:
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
        self._oom_events: OomEvents | None = None
        # Settled at the first kill.
        self._met_own_limit: bool | None = None
        self.cache = self._most_cache = 0
        self._alarm: HighAlarm | ThresholdAlarm | None = None
        self._opened = ExitStack()
        self._was_changed = False
        # The control files that are used at every look stay open.
        self._files: dict[tuple[str, int], int] = {}

    def _file(self, name: str, mode: int) -> int:
        if (name, mode) not in self._files:
            self._files[name, mode] = os.open(self.path / name, mode)
        return self._files[name, mode]

    def _counters(self, name: str) -> dict[bytes, bytes]:
        words = os.pread(self._file(name, os.O_RDONLY), _MOST_CONTROL_BYTES, 0).split()
        return dict(zip(words[::2], words[1::2], strict=True))

    def _number(self, name: str) -> int:
        """Read a file of one number, which is 0 if this kernel lacks the file."""
        try:
            return int(os.pread(self._file(name, os.O_RDONLY), _MOST_CONTROL_BYTES, 0))
        except FileNotFoundError:
            return 0

    @property
    def _has_children(self) -> bool:
        return self.path.stat().st_nlink > 2

    def is_as_new(self) -> bool:
        """Whether what has run in it can have no bearing on another command's limit, peak or ending."""
        if self._was_changed or self.ran_out() or self._has_children:
            return False
        most = self._read_peak() or self._number("memory.current")
        return most <= _HARMLESS_PEAK and self.memory() <= _HARMLESS_USE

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
            self._oom_events = OomEvents(self.path)

    @property
    def alarm(self) -> int | None:
        return self._alarm.descriptor if self._alarm else None

    @property
    def threads(self) -> int:
        return self._alarm.threads if isinstance(self._alarm, ThresholdAlarm) else 0

    def reset_alarm(self) -> None:
        if self._alarm:
            self._alarm.reset()

    def expect(self, size: int, ceiling: int) -> None:
        self._alarm = self._alarm or (HighAlarm if self._v2 else ThresholdAlarm)(self.path)
        self._alarm.expect(size, ceiling)

    def wake_between(self, least: int, most: int) -> None:
        if self._alarm:
            self._alarm.wake_between(least, most)

    def listen_for_oom(self, *, kills_all: bool) -> int | None:
        self._was_changed = True
        if not self._v2:
            return _listen(self.path, self._opened)
        # The events of v2 come too late to get ahead of the victim's parent.
        _write_if_present(self.path / "memory.oom.group", int(kills_all))
        return None

    def raise_to(self, size: int) -> None:
        self._was_changed = True
        if self._v2:
            (self.path / "memory.max").write_text(str(size))
        else:
            # The limit with swap may never be the lower one.
            _write_if_present(self.path / "memory.memsw.limit_in_bytes", size)
            (self.path / "memory.limit_in_bytes").write_text(str(size))

    def admit(self, pid: int) -> None:
        os.write(self._file("cgroup.procs", os.O_WRONLY), b"%d" % pid)

    def pids(self) -> list[int]:
        found: list[int] = []
        folders = [str(self.path)]
        with suppress(OSError):
            if self._has_children:
                folders = [folder for folder, _, _ in os.walk(self.path)]
        for folder in folders:
            # Under v1, a descriptor that stayed open would keep giving its first list.
            with suppress(OSError), io.FileIO(f"{folder}/cgroup.procs") as members:
                found += map(int, members.read().split())
        return found

    def memory(self) -> int:
        """Return the memory that the kernel cannot reclaim, which leaves page cache out."""
        stat = self._counters("memory.stat")
        counters = (b"anon", b"shmem") if self._v2 else (b"total_rss", b"total_shmem")
        cached = (b"file", b"slab_reclaimable") if self._v2 else (b"total_cache",)
        # The kernel counts shared memory as cache too.
        self.cache = sum(int(stat.get(counter, 0)) for counter in cached) - int(stat.get(counters[1], 0))
        self._most_cache = max(self._most_cache, self.cache)
        return sum(int(stat.get(counter, 0)) for counter in counters)

    def peak_bounds(self) -> PeakBounds:
        """Bound the peak by the kernel's own, which includes page cache. Under v2 that takes Linux 5.19."""
        if not (peak := self._read_peak()):
            return PeakBounds()
        kernels_own = self._number("memory.kmem.max_usage_in_bytes")
        return PeakBounds(peak - self._most_cache - kernels_own, peak)

    def _read_peak(self) -> int:
        return self._number("memory.peak" if self._v2 else "memory.max_usage_in_bytes")

    def ran_out(self) -> bool:
        """Whether the kernel killed a process for memory, at whichever limit."""
        events = self._counters("memory.events" if self._v2 else "memory.oom_control")
        if (has_killed := int(events[b"oom_kill"]) > 0) and self._met_own_limit is None:
            # Under v2, `oom` counts this cgroup's limit and any that the job set beneath it, and none above.
            own = self._oom_events.met_own_limit() if self._oom_events else int(events[b"oom"]) > 0
            self._met_own_limit = own
        return has_killed

    def was_killed_from_outside(self, exit_code: int | None) -> bool:
        return self._met_own_limit is False

    def close(self) -> None:
        self._opened.close()
        while self._files:
            os.close(self._files.popitem()[1])
        if self._oom_events:
            self._oom_events.close()
        if self._alarm:
            self._alarm.close()
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()


def oom_kills_in(cgroup: Path) -> int:
    """Count a cgroup's OOM kills. Return zero where they are not counted, as in the root of v2."""
    with suppress(OSError, KeyError):
        return read_counters(cgroup / ("memory.events" if _is_v2(cgroup) else "memory.oom_control"))[
            "oom_kill"
        ]
    return 0


def own_cgroup(controller: str) -> Path | None:
    try:
        memberships, mounts = (
            os.fsdecode(Path("/proc/self", name).read_bytes()) for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return None
    return cgroup_in(memberships, mounts, controller)


def cgroup_in(memberships: str, mounts: str, controller: str = "memory") -> Path | None:
    """Find this process's cgroup, from the text of /proc/self/cgroup and /proc/self/mountinfo."""
    own: dict[str, Path] = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(path))
    in_v1 = controller in own
    for line in mounts.splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = mount.split()[3:5]
        kind, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        if (kind == "cgroup" and controller in options) if in_v1 else kind == "cgroup2":
            member_of = own.get(controller if in_v1 else "")
            if member_of and member_of.is_relative_to(root) and ".." not in member_of.parts:
                return point / member_of.relative_to(root)
    return None


def _is_kept_by_systemd(cgroup: Path) -> bool:
    """Whether a cgroup is an undelegated unit: writable, but systemd strips its limits when it reloads."""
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
    """Let a v2 cgroup limit its children. It cannot also hold processes, so ours step down into a leaf."""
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
                (cgroup / _AGENT_LEAF / "cgroup.procs").write_text(str(pid))
        (cgroup / "cgroup.subtree_control").write_text("+memory")
    # Without the cpu controller, attempts only lack their weights.
    with suppress(OSError):
        if "cpu" in (cgroup / "cgroup.controllers").read_text().split():
            (cgroup / "cgroup.subtree_control").write_text("+cpu")
    return cgroup


def find_cgroup_parent(ours: Collection[int]) -> Path | None:
    """Find the cgroup in which attempts can get their own, by making one. Only `ours` may be moved."""
    try:
        parent = own_cgroup("memory")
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

    def create(self, millicores: int) -> None:
        """Set the weight. A core weighs as much as the agent, or any other process, does by default."""
        with suppress(OSError):
            if self._path and self._is_v2:
                with (self._path / "cpu.weight").open("r+") as weight:
                    weight.write(str(min(max(millicores // 10, 1), 10_000)))
            elif self._path:
                self._path.mkdir()
                (self._path / "cpu.shares").write_text(str(max(millicores * 1024 // 1000, 10)))

    def admit(self, pid: int) -> None:
        with suppress(OSError):
            if self._path and not self._is_v2:
                with io.FileIO(f"{self._path}/cgroup.procs", "w") as members:
                    members.write(b"%d" % pid)

    def close(self) -> None:
        """Remove the weight. Call this after the memory's cgroup has gone."""
        with suppress(OSError):
            if self._path and not self._is_v2:
                self._path.rmdir()
