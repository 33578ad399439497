"""What a supervisor needs of whatever keeps an attempt's limit: a cgroup, or the watchdog."""

from pathlib import Path
from typing import Protocol

from mulligan.worker.supervisor.spikes import PeakBounds


class MemoryLimit(Protocol):
    name: str
    kills_at_limit: bool
    # The page cache at the last call of `memory`.
    cache: int

    @property
    def path(self) -> Path | None: ...

    @property
    def alarm(self) -> int | None:
        """A descriptor that is readable when use may be nearing the limit, until `reset_alarm`."""

    def reset_alarm(self) -> None: ...

    def expect(self, size: int, ceiling: int) -> None:
        """Prepare for a limit of `size` to be raised, as far as the ceiling."""

    def wake_between(self, least: int, most: int) -> None:
        """Have the alarm go off when use passes some size in this range, if that can be arranged."""

    def listen_for_oom(self, *, kills_all: bool) -> int | None:
        """Return an eventfd that is readable just before an OOM kill, or have that take every process."""

    def raise_to(self, size: int) -> None: ...
    def admit(self, pid: int) -> None: ...
    def pids(self) -> list[int]: ...
    def memory(self) -> int: ...
    def ran_out(self) -> bool: ...
    def peak_bounds(self) -> PeakBounds: ...
    def was_killed_from_outside(self, exit_code: int | None) -> bool: ...
