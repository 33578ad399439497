"""Keeps a pod's curve of use beside its log, from the agent's samples. A new agent goes on with it."""

import time
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.node.files.use_files import curve_file
from mulligan.activities.node.kept_use import read_kept_use
from mulligan.engine.attempt.use_stretches import Stretch, Stretches
from mulligan.engine.pods.memory_use import CpuReading
from mulligan.engine.pods.outcome import pod_outcome_of
from mulligan.engine.pods.resizing import whole_pod
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.pod import Json


class PodCurve:
    def __init__(self, log_dir: Path) -> None:
        earlier = read_kept_use(log_dir)
        self._file, self._stretches = curve_file(log_dir), Stretches(earlier.stretches if earlier else ())
        self._cpu_seconds = earlier.cpu_seconds if earlier else None
        self._reading: CpuReading | None = None
        self._cores: float | None = None

    @property
    def peak(self) -> int:
        return max((each.memory_bytes for each in self._stretches.all), default=0)

    def add(self, pod: Json, memory: int, cpu: CpuReading | None) -> None:
        if not (started_at := pod_outcome_of(pod, Ending.EXITED).started_at):
            return
        began_at = started_at.timestamp()
        if cpu:
            self._take(cpu, began_at)
        latest, size = self._stretches.latest, whole_pod(pod)
        seconds = max(time.time() - began_at, latest.seconds if latest else 0)
        self._stretches.add(Stretch(seconds, memory, size.limit, size.request, cpu=self._cores))
        self._write(has_ended=False)

    def finish(self) -> None:
        if self._stretches.all:
            self._write(has_ended=True)

    def _take(self, cpu: CpuReading, began_at: float) -> None:
        """Go by the kubelet's own times, since it repeats a reading until it has another."""
        before = self._reading or CpuReading({}, began_at)
        if cpu.at > before.at:
            # A container that has ended is no longer listed.
            self._reading = CpuReading(before.seconds | cpu.seconds, cpu.at)
            self._cpu_seconds = sum(self._reading.seconds.values())
            self._cores = max(self._cpu_seconds - sum(before.seconds.values()), 0) / (cpu.at - before.at)

    def _write(self, *, has_ended: bool) -> None:
        use = self._stretches.so_far(at=time.time(), cpu_seconds=self._cpu_seconds, has_ended=has_ended)
        with suppress(OSError):
            write_json(self._file, use.as_stored())
