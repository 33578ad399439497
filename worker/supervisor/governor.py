"""Decides from look to look whether an attempt may run. It is paused while it lacks room or a lease."""

import selectors
import time
from collections.abc import Callable
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, Launch
from mulligan.engine.attempt.node_room import Holding
from mulligan.worker.supervisor.background_log import BackgroundLog
from mulligan.worker.supervisor.growth import Grower
from mulligan.worker.supervisor.lease import Lease
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.pausing import Pause

# A job that streams through page cache sets the memory alarm off all the time.
_SHORTEST_DEAFNESS = 0.002
# A shorter pause is not worth a line in the log.
_NOTED_PAUSE = 1.0
# Looks come quickly again after the peak has risen by this factor between two.
_NOTABLE_RISE = 1.05
# What may still arrive while a pause takes hold. More means that a blocked writer's other threads grow.
_GROWTH_IN_PAUSE = 32 << 20


class Governor:
    def __init__(
        self, folder: AttemptDir, launch: Launch, limit: MemoryLimit, log: BackgroundLog, pause: Pause
    ) -> None:
        self._limit, self._log, self._first_limit = limit, log, launch["memory"]
        self.pause, self._is_pause_noted, self._use_at_pause = pause, False, 0
        self.lease = Lease(folder, counts_sleep=launch.get("lease_counts_sleep", True))
        self._grower: Grower | None = None
        if holding := launch.get("holding"):
            table = Path(launch["room_table"])
            self._grower = Grower(folder, table, Holding(*holding), limit, launch["memory"])
        self.peak_memory = self._recent_peak = 0
        self._began, self._grew_at = pause.clock(), float("-inf")
        # From when the memory alarm is heeded again. None while it is.
        self._deaf_until: float | None = 0.0

    @property
    def memory_limit(self) -> int:
        return self._grower.size if self._grower else self._first_limit

    @property
    def booked_memory(self) -> int:
        return self._grower.booked if self._grower else self._first_limit

    @property
    def has_moved_booking(self) -> bool:
        return bool(self._grower and self._grower.has_edited_table)

    def take_recent_peak(self) -> int:
        """Return the highest use since the last call."""
        recent, self._recent_peak = self._recent_peak, 0
        return recent

    def has_outgrown_request(self, peak: int) -> bool:
        return bool(self._grower and peak > self._grower.request)

    @property
    def calm_seconds(self) -> float:
        """The time since the attempt last grew, or since it was paused."""
        return self.pause.current_seconds or time.monotonic() - self._grew_at

    def heed_alarm(self, selector: selectors.BaseSelector) -> float:
        """Listen to the memory alarm, unless it is too soon. Return when to call this again."""
        if self._deaf_until is not None and (alarm := self._limit.alarm) is not None:
            if time.monotonic() < self._deaf_until:
                return self._deaf_until
            self._deaf_until = None
            selector.register(alarm, selectors.EVENT_READ)
        return float("inf")

    def answer_alarm(self, selector: selectors.BaseSelector, look: Callable[[], None]) -> None:
        """Have an alarm looked into, and then ignore the next for as long as that is safe."""
        assert self._grower and self._limit.alarm is not None
        selector.unregister(self._limit.alarm)
        self._limit.reset_alarm()
        look()
        self._deaf_until = time.monotonic() + max(self._grower.safe_seconds, _SHORTEST_DEAFNESS)

    def measure(self) -> int:
        use = self._limit.memory()
        if self._grower and use > self.peak_memory * _NOTABLE_RISE:
            self._grew_at = time.monotonic()
        self.peak_memory, self._recent_peak = max(self.peak_memory, use), max(self._recent_peak, use)
        return use

    def look(self, *, has_begun: bool, is_ending: bool) -> str | None:
        """Grow, pause or resume the attempt. Return its ending, if it has to give way for room."""
        use, grower = self.measure(), self._grower
        if self.lease.has_ended():
            if grower:
                grower.stand_aside()
            self._keep_paused("its node is heard by Temporal again", use, may_stir=False)
            return None
        if grower:
            worked = self.pause.clock() - self._began
            grower.follow(use, self.peak_memory, worked=worked, has_begun=has_begun, is_ending=is_ending)
            # One that is being stopped cannot wait for room. It gets its grace within its present limit.
            if is_ending and use > grower.size:
                return "oom"
            if grower.ending and not is_ending:
                return grower.ending
        if grower and grower.needs_room and not is_ending:
            self._keep_paused(f"its node has room for more than {use >> 20}Mi", use, may_stir=True)
        elif self.pause.is_on:
            if self._is_pause_noted:
                self._note(f"resumed after {self.pause.current_seconds:.0f}s.")
            self.pause.end()
        return None

    def _keep_paused(self, until: str, use: int, *, may_stir: bool) -> None:
        """A pause for room has only to stop growth. One for silence has to stop all work."""
        if not self.pause.is_on:
            self.pause.begin()
            self._is_pause_noted, self._use_at_pause = False, self.measure()
            return
        if use > self._use_at_pause + _GROWTH_IN_PAUSE:
            self.pause.stop_writers()
        self.pause.hold(may_stir=may_stir)
        if self.pause.current_seconds >= _NOTED_PAUSE and not self._is_pause_noted:
            self._note(f"paused until {until}.")
            self._is_pause_noted = True

    def _note(self, text: str) -> None:
        self._log.write(f"mulligan: {text}\n".encode(), is_stderr=True)
