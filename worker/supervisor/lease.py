"""An attempt's lease, as its supervisor reads it."""

import time

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json

_COUNTS_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def _slept() -> float:
    """Return how long the machine has been suspended, which the monotonic clock leaves out."""
    return time.clock_gettime(_COUNTS_SLEEP) - time.monotonic()


class Lease:
    """The time until which an attempt may run. Past it, it is paused, and killed if the lease is removed."""

    def __init__(self, folder: AttemptDir, *, counts_sleep: bool) -> None:
        self._file = folder.lease
        self._counts_sleep = counts_sleep
        self._until, self._slept_before = 0.0, 0.0

    @property
    def is_removed(self) -> bool:
        return not self._file.exists()

    def has_ended(self) -> bool:
        slept = _slept() if self._counts_sleep else 0
        if (until := read_json(self._file) or 0) != self._until:
            self._until, self._slept_before = until, slept
        return time.monotonic() + slept - self._slept_before >= self._until
