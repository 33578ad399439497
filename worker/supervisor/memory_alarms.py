"""How the kernel wakes a supervisor before its attempt fills its cgroup."""

import os
import select
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

# `memory.high` lies this part under the limit. A job that passes it by as much is all but stopped.
_HIGH_PARTS = 16


class ThresholdAlarm:
    """Under v1: thresholds on use, and pressure, which is all that a cgroup full of page cache shows."""

    def __init__(self, cgroup: Path) -> None:
        self._cgroup, self._thresholds = cgroup, list[int]()
        self._threads: list[threading.Thread] = []
        self.descriptor = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._listen("memory.pressure_level", "low")

    @property
    def threads(self) -> int:
        return sum(map(threading.Thread.is_alive, self._threads))

    def expect(self, size: int, ceiling: int) -> None:
        """Do nothing, since v1 has no way to slow a job."""

    def wake_between(self, least: int, most: int) -> None:
        if not any(least < each <= most for each in self._thresholds):
            self._thresholds.append(most)
            # A threshold holds at once, but the call then blocks for as long as a job needs to add 20 MiB.
            thread = threading.Thread(target=self._listen, args=("memory.usage_in_bytes", most), daemon=True)
            with suppress(RuntimeError):
                thread.start()
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def reset(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.descriptor)

    def close(self) -> None:
        for thread in self._threads:
            thread.join()
        os.close(self.descriptor)

    def _listen(self, file: str, condition: object) -> None:
        """Ask for an event. Without it, the supervisor's own looks still catch all but quick growth."""
        with suppress(OSError), (self._cgroup / file).open("rb", buffering=0) as watched:
            request = f"{self.descriptor} {watched.fileno()} {condition}"
            (self._cgroup / "cgroup.event_control").write_text(request)


class HighAlarm:
    """Under v2: `memory.high`, which sends an event and slows the job until the limit is raised."""

    def __init__(self, cgroup: Path) -> None:
        self._cgroup = cgroup
        with ExitStack() as opened:
            self._events = opened.enter_context((cgroup / "memory.events").open("rb", buffering=0))
            # The file itself always counts as readable.
            self._poll = opened.enter_context(select.epoll())
            self._poll.register(self._events, select.EPOLLPRI)
            self.close = opened.pop_all().close
        self.descriptor = self._poll.fileno()
        self.reset()

    def expect(self, size: int, ceiling: int) -> None:
        # At its ceiling a job must be killed, and not crawl.
        high = size - size // _HIGH_PARTS if size < ceiling else "max"
        (self._cgroup / "memory.high").write_text(str(high))

    def wake_between(self, least: int, most: int) -> None:
        """Do nothing, since v2 has no thresholds."""

    def reset(self) -> None:
        os.pread(self._events.fileno(), 4096, 0)
