"""Watches an attempt's disk on a thread, since a large tree takes long to measure and a shared disk may hang.

An attempt that asked for no `disk` costs one `statvfs` a look, and is measured only while the disk is short.
One that is over at once, on a roomy disk of the node's own, needs no thread.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mulligan.activities.node.files.attempt_dir import AttemptDir, DiskUse, Launch
from mulligan.activities.node.trees import disk_of, has_changed_since, space_of
from mulligan.engine.attempt.disk import FULL, SHORT, Disk, Measure, Shortage, Space, says_no_space
from mulligan.worker.supervisor.background_log import BackgroundLog

_FIRST_TICK, _SLOWEST_TICK, _SLOWEST_TICK_IF_SHARED = 0.1, 1.0, 10.0
# Looks come quicker as a local disk fills, since a job that meets its end may free the space at once.
_QUICKEST_TICK, _MOST_BYTES_A_SECOND = 0.02, 2 << 30
_MOST_TIME_SHARE = 0.05
# The kernel stamps files from a clock that lags by a tick of its own.
_STAMP_LAG = 0.02
# A failure this soon after the disk was full is put down to that, whatever the command says.
_RECENT_SECONDS = 5.0
_JUDGING_SECONDS, _CLOSING_SECONDS = 30.0, 0.1


class _Exit(NamedTuple):
    has_failed: bool
    stderr_tail: str
    written_bytes: int


class DiskWatch:
    def __init__(self, folder: AttemptDir, launch: Launch, log: BackgroundLog) -> None:
        self._folder, self._cwd, self._limit = folder, Path(launch["cwd"]), launch.get("disk", 0)
        # On a pilot it is not in the node's own folder.
        self._scratch = Path(launch.get("scratch", folder.scratch))
        self._is_shared = self._scratch != folder.scratch
        self._counted = [self._scratch, *map(Path, launch.get("also_on_disk", ()))]
        self._is_in_scratch = self._cwd.is_relative_to(self._scratch)
        self._log, self._log_folder, self._refused_bytes = log, Path(launch["log_dir"]), 0
        self._first: Disk | None = None
        self._least_free = self._held = Space()
        self._was_short_of: Measure | None = None
        self._was_full_at = -_RECENT_SECONDS
        # By the clock of files' stamps: the last look that found room.
        self._had_room_at, self._is_full = time.time(), False
        self._was_full = self._was_reported_full = self._may_have_lost_writes = False
        self._exit: _Exit | None = None
        self._finding: DiskUse | None = None
        self._is_over, self._is_look_due = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        if self._limit or self._is_shared or not self._has_ample_room():
            self._begin()

    def watch_after(self, seconds: float) -> None:
        """Take in how long the command has run."""
        if seconds >= _FIRST_TICK:
            self._begin_if_possible()

    @property
    def has_outgrown(self) -> bool:
        return 0 < self._limit < self._held.bytes

    @property
    def outgrowth(self) -> DiskUse:
        return DiskUse(cause="outgrew", measure="bytes", taken=self._held.bytes)

    def hear(self, stderr: bytes) -> None:
        """Look at once if the command reports ENOSPC, since the space may be back by the next look."""
        if b"No space left on device" in stderr:
            self._was_reported_full = True
            self._is_look_due.set()
            self._begin_if_possible()

    def explain_exit(self, exit_code: int | None, stderr_tail: str, written_bytes: int) -> DiskUse | None:
        """End the watch, and say what part the disk had in how the command ended, if any.

        One that exited with 0 may have lost writes all the same.
        """
        self._exit = _Exit(bool(exit_code), stderr_tail, written_bytes)
        if not (self._thread or self._has_ample_room()):
            self._begin_if_possible()
        self.close(_JUDGING_SECONDS)
        is_in_doubt = self._is_in_scratch and (self._was_full or self._was_reported_full)
        if self._finding or exit_code or not is_in_doubt:
            return self._finding
        cause: Literal["nearby", "reported"] = "nearby" if self._was_full else "reported"
        return DiskUse(cause=cause, measure=self._was_short_of or "bytes", taken=0)

    def close(self, patience: float = _CLOSING_SECONDS) -> None:
        self._is_over.set()
        self._is_look_due.set()
        if self._thread:
            self._thread.join(patience)

    def _has_ample_room(self) -> bool:
        """Look, and say whether the disk has been far from full so far."""
        with suppress(OSError):
            return self._look().free.bytes > _MOST_BYTES_A_SECOND and not self._was_short_of
        return False

    def _begin(self) -> None:
        thread = threading.Thread(target=self._keep_looking, daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise OSError(str(error)) from None
        self._thread = thread

    def _begin_if_possible(self) -> None:
        """Begin to watch a command that already runs, which is not ended for want of a thread."""
        if not self._thread:
            with suppress(OSError):
                self._begin()

    def _keep_looking(self) -> None:
        began = measure_at = time.monotonic()
        slowest = _SLOWEST_TICK_IF_SHARED if self._is_shared else _SLOWEST_TICK
        while not self._is_over.is_set():
            before = time.monotonic()
            tick = min(_FIRST_TICK + (before - began) / 20, slowest)
            with suppress(OSError):
                disk = self._look()
                if before >= measure_at and (self._limit or disk.lacks(SHORT)):
                    self._held = self._held.most(space_of(self._counted))
                    measure_at = before + max(tick, (time.monotonic() - before) / _MOST_TIME_SHARE)
                if not self._is_shared:
                    tick = min(tick, disk.free.bytes / _MOST_BYTES_A_SECOND)
            self._is_over.wait(_QUICKEST_TICK)
            if self._is_look_due.wait(tick - _QUICKEST_TICK):
                self._is_look_due.clear()
        if self._exit:
            with suppress(OSError):
                self._look()
                if self._is_full:
                    self._check_for_writes()
                self._finding = self._judge(self._exit)

    def _look(self) -> Disk:
        now, disk = time.time(), disk_of(self._scratch)
        self._least_free = self._least_free.least(disk.free) if self._first else disk.free
        self._first = self._first or disk
        if is_full_of := disk.lacks(FULL) or ("bytes" if self._has_refused_log() else None):
            self._was_full, self._was_full_at = True, time.monotonic()
            # A file that could not be made leaves no stamp, and a file server's are by another clock.
            self._may_have_lost_writes |= self._is_in_scratch and (is_full_of == "inodes" or self._is_shared)
        else:
            if self._is_full:
                self._check_for_writes()
            self._had_room_at = now
        self._is_full = bool(is_full_of)
        self._was_short_of = is_full_of or disk.lacks(SHORT) or self._was_short_of
        return disk

    def _has_refused_log(self) -> bool:
        """Whether the disk was full since the last look, by the word of a log that lies on it."""
        before, self._refused_bytes = self._refused_bytes, self._log.refused_bytes
        return self._refused_bytes > before and self._is_on_the_disk(self._log_folder)

    def _is_on_the_disk(self, folder: Path) -> bool:
        return folder.stat().st_dev == self._scratch.parent.stat().st_dev

    def _check_for_writes(self) -> None:
        """Note whether the attempt wrote while the disk was full. Even a failed write stamps its file."""
        # In its user's folder, a job's own files fare as they would by hand.
        written = [*self._counted] if self._is_in_scratch else []
        with suppress(OSError):
            if not self._folder.value.lstat().st_size:
                written.append(self._folder.value)
        since = self._had_room_at - _STAMP_LAG
        self._may_have_lost_writes = self._may_have_lost_writes or has_changed_since(written, since)

    def _judge(self, ended: _Exit) -> DiskUse | None:
        if not (self._first and (measure := self._was_short_of) and self._may_be_the_cause(ended)):
            return None
        self._held = self._held.most(space_of(self._counted))
        if self.has_outgrown:
            return self.outgrowth
        jobs, attempt = self._scratch.parents[2], self._scratch.parent
        number = attempt.name.partition(".")[0]
        # A gang answers for all its replicas on this node.
        replicas = {*attempt.parent.glob(f"{number}/work"), *attempt.parent.glob(f"{number}.*/work")}
        of_peers = space_of(replicas - {self._scratch}).of(measure)
        of_others = space_of({*jobs.glob("*/[0-9]*/work"), jobs.with_name("cache")} - replicas).of(measure)
        of_job = space_of(self._counted).of(measure) + of_peers
        shortage = Shortage(
            held=self._held.of(measure) + of_peers,
            written=ended.written_bytes if measure == "bytes" else 0,
            booked=self._limit * max(len(replicas), 1) if measure == "bytes" else 0,
            free_at_start=self._first.free.of(measure),
            least_free=self._least_free.of(measure),
            # What is free is read last, so that it has what the node removed meanwhile.
            room=of_job + of_others + disk_of(self._scratch).free.of(measure),
            held_by_others=of_others,
        )
        return DiskUse(
            cause="filled" if shortage.is_own_doing else "suffered", measure=measure, taken=shortage.taken
        )

    def _may_be_the_cause(self, ended: _Exit) -> bool:
        if self._may_have_lost_writes:
            return True
        if says_no_space(ended.stderr_tail):
            return ended.has_failed or self._is_in_scratch
        was_just_full = time.monotonic() - self._was_full_at < _RECENT_SECONDS
        return ended.has_failed and was_just_full and self._is_on_the_disk(self._cwd)
