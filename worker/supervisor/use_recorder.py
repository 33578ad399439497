"""Samples an attempt's use once a second. One that ends within its first second leaves nothing."""

import time
from contextlib import suppress

from mulligan.activities.node.files.attempt_dir import AttemptDir, Launch
from mulligan.engine.attempt.use_stretches import Stretch, Stretches, UseSoFar, with_peak
from mulligan.worker.supervisor.cpu_time import CpuTime
from mulligan.worker.supervisor.curve_writer import CurveWriter
from mulligan.worker.supervisor.governor import Governor
from mulligan.worker.supervisor.memory_limit import MemoryLimit
from mulligan.worker.supervisor.process_memory import high_water_mark
from mulligan.worker.supervisor.spikes import Spikes

# A mark that creeps up says nothing of when the spike was.
_NOTABLE_RISE = 1.05
# An attempt of hundreds of processes is sampled less often.
_MOST_CPU_SHARE, _SLOWEST_TICK = 0.01, 5.0


class UseRecorder:
    def __init__(
        self, folder: AttemptDir, launch: Launch, limit: MemoryLimit, governor: Governor, spikes: Spikes
    ) -> None:
        self._folder, self._launch, self._limit, self._governor = folder, launch, limit, governor
        self._spikes = spikes
        self._began, self._due = time.monotonic(), 1.0
        self._stretches, self._cpu = Stretches(), CpuTime()
        self._writer: CurveWriter | None = None
        # As of the last sample.
        self._seconds = self._paused_seconds = self._cpu_seconds = 0.0
        self._mark, self._marked_at = 0, 0.0
        self._byte_seconds_booked = 0.0

    @property
    def mean_booking(self) -> int | None:
        return round(self._byte_seconds_booked / self._seconds) if self._seconds else None

    def look(self, reaped_cpu_seconds: float) -> None:
        if (seconds := time.monotonic() - self._began) < self._due:
            return
        cpu_before = time.thread_time()
        self._writer = self._writer or CurveWriter(self._folder, self._launch)
        pids = self._limit.pids()
        spike = self._new_spike(pids, seconds)
        self._add(seconds, self._cpu.measure(pids, reaped_cpu_seconds), spike)
        self._writer.offer(self._so_far(has_ended=False))
        affordable = min((time.thread_time() - cpu_before) / _MOST_CPU_SHARE, _SLOWEST_TICK)
        self._due = round(seconds) + max(round(affordable), 1)

    def finish(self, peak: int, cpu_seconds: float, *, ran_out: bool) -> None:
        """Close the curve with the attempt's totals. `ran_out` says that it was killed at its limit."""
        if not self._writer:
            return
        self._add(time.monotonic() - self._began, max(cpu_seconds, self._cpu_seconds))
        limit, stretches = self._governor.memory_limit, self._stretches.all
        if ran_out:
            stretches[-1] = stretches[-1]._replace(memory_bytes=max(stretches[-1].memory_bytes, limit))
            peak = max(peak, limit)
        peak = min(peak, limit) if self._limit.kills_at_limit else peak
        self._stretches.all = with_peak(stretches, peak, mark=self._mark, marked_at=self._marked_at)
        self._writer.offer(self._so_far(has_ended=True))

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _so_far(self, *, has_ended: bool) -> UseSoFar:
        return self._stretches.so_far(at=time.time(), cpu_seconds=self._cpu_seconds, has_ended=has_ended)

    def _new_spike(self, pids: list[int], seconds: float) -> int:
        """Note when the high-water mark rises. Return the spike that raised it, if the samples missed one."""
        mark, largest = max(((high_water_mark(pid), pid) for pid in pids), default=(0, 0))
        with suppress(OSError):
            mark = max(mark, self._limit.peak_bounds().least)
        if mark <= self._mark * _NOTABLE_RISE:
            return 0
        self._mark, self._marked_at = mark, seconds
        with suppress(OSError):
            spike = self._spikes.highest_of(largest, self._limit.peak_bounds)
            seen = max([self._governor.peak_memory, *(each.memory_bytes for each in self._stretches.all)])
            if spike > seen * _NOTABLE_RISE:
                return spike
        return 0

    def _add(self, seconds: float, cpu_seconds: float, spike: int = 0) -> None:
        assert self._writer
        governor, gpus = self._governor, self._writer.gpus
        paused_seconds = governor.pause.seconds
        self._stretches.add(
            Stretch(
                seconds=seconds,
                memory_bytes=max(governor.take_recent_peak(), spike),
                limit_bytes=governor.memory_limit,
                booked_bytes=governor.booked_memory,
                cpu=(cpu_seconds - self._cpu_seconds) / max(seconds - self._seconds, 1e-6),
                gpu=gpus.busy,
                gpu_memory_bytes=gpus.memory,
                paused=paused_seconds > self._paused_seconds,
            )
        )
        self._byte_seconds_booked += governor.booked_memory * (seconds - self._seconds)
        self._seconds, self._paused_seconds, self._cpu_seconds = seconds, paused_seconds, cpu_seconds
