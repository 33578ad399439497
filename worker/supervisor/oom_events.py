"""Under cgroup v1, tells an OOM at a cgroup's own limit from one above it."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path


class OomEvents:
    """A listener for OOMs, which are announced to the cgroup whose limit was met, and then all beneath it.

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
