"""Watches an attempt's disk on a thread, since a large tree takes long to measure and a shared disk may hang.

An attempt that asked for no `disk` costs one `statvfs` a look, and is measured only while the disk is short.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, DiskUse, Launch
from mulligan.activities.node.trees import disk_of, space_of
from mulligan.engine.attempt.disk import FULL, SHORT, Disk, Measure, Shortage, Space, says_no_space

_FIRST_TICK, _SLOWEST_TICK, _SLOWEST_TICK_IF_SHARED = 0.1, 1.0, 10.0
_MOST_TIME_SHARE = 0.05
# A failure this soon after the disk was full is put down to that, whatever the command says.
_RECENT_SECONDS = 5.0
_JUDGING_SECONDS, _CLOSING_SECONDS = 30.0, 0.1


class DiskWatch:
    def __init__(self, folder: AttemptDir, launch: Launch) -> None:
        self._folder, self._cwd, self._limit = folder, Path(launch["cwd"]), launch.get("disk", 0)
        # On a pilot it is not in the node's own folder.
        self._scratch = Path(launch.get("scratch", folder.scratch))
        self._is_shared = self._scratch != folder.scratch
        self._counted = [self._scratch, *map(Path, launch.get("also_on_disk", ()))]
        self._first: Disk | None = None
        self._least_free = self._held = Space()
        self._was_short_of: Measure | None = None
        self._was_full_of: Measure | None = None
        self._was_full_at = -_RECENT_SECONDS
        # How the command failed: the end of its standard error, and the bytes that it wrote.
        self._failure: tuple[str, int] | None = None
        self._finding: DiskUse | None = None
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise OSError(str(error)) from None

    @property
    def has_outgrown(self) -> bool:
        return 0 < self._limit < self._held.bytes

    @property
    def outgrowth(self) -> DiskUse:
        return DiskUse(cause="outgrew", measure="bytes", taken=self._held.bytes)

    def casts_doubt(self, stderr: str) -> bool:
        """Whether a command that exited with 0 may have lost writes to its scratch folder all the same."""
        return says_no_space(stderr) and self._cwd.is_relative_to(self._scratch)

    def explain_failure(self, stderr: str, written: int) -> DiskUse | None:
        """End the watch, and say what part the disk had in the command's failure, if any."""
        self._failure = stderr, written
        self._is_over.set()
        self._thread.join(_JUDGING_SECONDS)
        return self._finding

    def finding_of_success(self) -> DiskUse | None:
        """End the watch, and say if the scratch folder of a command that told of no failure was ever full."""
        self.close()
        if not (self._was_full_of and self._cwd.is_relative_to(self._scratch)):
            return None
        return DiskUse(cause="unnoticed", measure=self._was_full_of, taken=0)

    def close(self) -> None:
        self._is_over.set()
        self._thread.join(_CLOSING_SECONDS)

    def _keep_looking(self) -> None:
        began, slowest = time.monotonic(), _SLOWEST_TICK_IF_SHARED if self._is_shared else _SLOWEST_TICK
        while True:
            before = time.monotonic()
            with suppress(OSError):
                self._look()
            now = time.monotonic()
            tick = min(_FIRST_TICK + (now - began) / 20, slowest)
            if self._is_over.wait(max(tick, (now - before) / _MOST_TIME_SHARE)):
                break
        with suppress(OSError):
            self._look(is_last=True)
            if self._failure:
                self._finding = self._judge(*self._failure)

    def _look(self, *, is_last: bool = False) -> None:
        disk = disk_of(self._scratch)
        self._least_free = self._least_free.least(disk.free) if self._first else disk.free
        self._first = self._first or disk
        if is_full_of := disk.lacks(FULL):
            self._was_full_of, self._was_full_at = is_full_of, time.monotonic()
        is_short_of = disk.lacks(SHORT)
        self._was_short_of = is_full_of or is_short_of or self._was_short_of
        if not is_last and (self._limit or is_short_of):
            self._held = self._held.most(space_of(self._counted))

    def _judge(self, stderr: str, written: int) -> DiskUse | None:
        if not (self._first and (measure := self._was_short_of) and self._may_be_the_cause(stderr)):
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
            written=written if measure == "bytes" else 0,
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

    def _may_be_the_cause(self, stderr: str) -> bool:
        if says_no_space(stderr):
            return True
        was_just_full = time.monotonic() - self._was_full_at < _RECENT_SECONDS
        return was_just_full and self._cwd.stat().st_dev == self._scratch.parent.stat().st_dev
