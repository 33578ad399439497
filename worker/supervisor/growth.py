"""Grows an attempt in place: it raises the limit ahead of use, and books room as use passes the booking."""

import time
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, Launch
from mulligan.activities.node.room_table import editing
from mulligan.engine.attempt.node_room import Holding
from mulligan.engine.scheduling.booking_target import target_for
from mulligan.worker.supervisor.machine_memory import make_first_to_be_killed, spare_memory
from mulligan.worker.supervisor.memory_limit import MemoryLimit

_STEP = 1 << 20
# What a program can add in the time that it takes to notice and to raise its limit.
_LEAST_MARGIN = 32 << 20
_LEAST_RAISED_LIMIT = 4 * _LEAST_MARGIN
# The bytes a second that we assume no job to outdo, when we choose how soon to look again.
_FASTEST = 8 << 30


def _margin(limit: int) -> int:
    return min(max(limit // 4, _LEAST_MARGIN), limit // 2)


def release_room(folder: AttemptDir, launch: Launch) -> None:
    """Free an ended attempt's room at once, for paused neighbours. A pack keeps it for its next index."""
    if not (table := launch.get("room_table")):
        return
    with suppress(OSError), editing(Path(table)) as room:
        own = room.holdings.pop(key := folder.room_key, None)
        if own and folder.pack:
            booked = min(own.booked, own.request) if own.gives_way else own.booked
            room.holdings[key] = own._replace(booked=booked, use=0, gives_way=False)


class Grower:
    def __init__(
        self, folder: AttemptDir, table: Path, first: Holding, limit: MemoryLimit, size: int
    ) -> None:
        """Begin with the limit at `size`. `first` is what the agent booked."""
        self._table, self._key, self._limit = table, folder.room_key, limit
        self._own, self._use, self._shown_peak = first, 0, 0
        self._is_elastic = first.may_fall
        self._has_borrowed = self.has_edited_table = False
        self._paused_since: float | None = None
        self.size = size
        self._limit.expect(size, first.ceiling)
        self._set_alarms()

    @property
    def needs_room(self) -> bool:
        return self._own.is_paused

    @property
    def request(self) -> int:
        return self._own.request

    @property
    def booked(self) -> int:
        """Its booking as the pool has it, which follows the peak, and falls without a word to anyone."""
        own = self._own
        target = min(target_for(own.peak), own.ceiling)
        if own.began_at and time.time() - own.began_at >= own.falls_after:
            return target
        return max(own.booked, target) if self._is_elastic or own.peak > own.request else own.booked

    @property
    def ending(self) -> str | None:
        """How the attempt is to end now, if it has to give way."""
        if not self._own.gives_way:
            return None
        return "oom" if self._own.use > self._own.request else "reclaimed"

    @property
    def safe_seconds(self) -> float:
        """The time in which use can pass neither the limit nor the booking."""
        return max(min(self.size - _margin(self.size), self._own.least_booking) - self._use, 0) / _FASTEST

    def follow(self, use: int, peak: int, *, worked: float, has_begun: bool, is_ending: bool) -> None:
        """Take in the attempt's use. Init commands are no beginning."""
        self._use, own = use, self._own
        if not (is_ending and own.is_paused):
            # Page cache fills a limit too. With little of it, no further alarm would come before the kill.
            self._raise_limit(use + min(self._limit.cache, _margin(self.size)))
        has_news = (self._is_elastic or peak > own.request) and peak - self._shown_peak >= _STEP
        is_beginning = self._is_elastic and has_begun and not own.began_at
        if use > own.least_booking or own.is_paused or has_news or is_beginning:
            self._show(min(use, own.ceiling), peak, worked, has_begun=has_begun)
        if not self._has_borrowed and (use > own.request or (is_ending and self.needs_room)):
            self._has_borrowed = True
            make_first_to_be_killed(self._limit.pids())
        if self.needs_room and not is_ending:
            # Pausing takes a moment too.
            self._raise_limit(use + _LEAST_MARGIN)
        self._set_alarms()

    def stand_aside(self) -> None:
        """Stop waiting for room, since a pause for silence must neither take any nor end in giving way."""
        if self._own.is_paused:
            self._show(0, self._own.peak, self._own.worked, has_begun=False)

    def _raise_limit(self, filled: int) -> None:
        size = self.size
        while size < self._own.ceiling and filled >= size - _margin(size):
            size = min(max(2 * size, _LEAST_RAISED_LIMIT), self._own.ceiling)
        if size > self.size:
            self._limit.raise_to(size)
            self._limit.expect(size, self._own.ceiling)
            self.size = size

    def _set_alarms(self) -> None:
        mark, booked = self.size - _margin(self.size), self._own.least_booking
        if self.size < self._own.ceiling:
            self._limit.wake_between(mark - _STEP, mark)
        # A booking above the mark can wait, since reaching the mark comes first.
        if self._use < booked < self._own.ceiling and (booked < mark or self.size == self._own.ceiling):
            self._limit.wake_between(self._use, booked + _STEP)

    def _show(self, use: int, peak: int, worked: float, *, has_begun: bool) -> None:
        now, self.has_edited_table = time.monotonic(), True
        waited = 0 if self._paused_since is None else now - self._paused_since

        def updated(own: Holding) -> Holding:
            began_at = own.began_at or (time.time() if has_begun else 0)
            return own._replace(
                use=use, peak=max(own.peak, peak), began_at=began_at, worked=worked, waited=waited
            )

        try:
            with editing(self._table) as room:
                room.holdings[self._key] = updated(room.holdings.get(self._key, self._own))
                # A table that was removed says nothing of the room, until the agent has made it again.
                if room.memory:
                    room.share(time.time(), spare_memory() if room.paused else 0)
            self._own, self._shown_peak = room.holdings[self._key], peak
            is_judged = bool(room.memory)
        except OSError:
            self._own, is_judged = updated(self._own), False
        if not is_judged and self._own.is_paused and waited >= self._own.patience:
            self._own = self._own._replace(gives_way=True)
        self._paused_since = (self._paused_since or now) if self._own.is_paused else None
