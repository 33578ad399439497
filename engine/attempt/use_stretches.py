"""Keeps an attempt's use as a bounded number of stretches, which widen as it runs.

Supervisors import this, so it needs no library.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

MOST_STRETCHES = 240
# A peak that the samples came this near to is taken to be in the same stretch.
_NEAR_THE_PEAK = 0.8


class Stretch(NamedTuple):
    """It has the fields of a `UsePoint`, and is stored in this order."""

    seconds: float
    memory_bytes: int
    limit_bytes: int
    booked_bytes: int
    cpu: float | None = None
    gpu: float | None = None
    gpu_memory_bytes: int | None = None
    paused: bool = False


def _mean(first: float | None, second: float | None, share_of_first: float) -> float | None:
    if first is None or second is None:
        return second if first is None else first
    return first * share_of_first + second * (1 - share_of_first)


def joined(start: float, first: Stretch, second: Stretch) -> Stretch:
    """Join two neighbours, of which the first began at `start`."""
    share = (first.seconds - start) / (second.seconds - start) if second.seconds > start else 0
    gpu_memory = [each for each in (first.gpu_memory_bytes, second.gpu_memory_bytes) if each is not None]
    return Stretch(
        seconds=second.seconds,
        memory_bytes=max(first.memory_bytes, second.memory_bytes),
        limit_bytes=max(first.limit_bytes, second.limit_bytes),
        booked_bytes=max(first.booked_bytes, second.booked_bytes),
        cpu=_mean(first.cpu, second.cpu, share),
        gpu=_mean(first.gpu, second.gpu, share),
        gpu_memory_bytes=max(gpu_memory, default=None),
        paused=first.paused or second.paused,
    )


class UseSoFar(NamedTuple):
    # The time of the latest sample.
    at: float
    has_ended: bool
    cpu_seconds: float | None
    latest: Stretch
    stretches: tuple[Stretch, ...]

    def as_stored(self) -> dict[str, Any]:
        """Return the JSON that a `KeptUse` reads."""
        return {
            "format": 1,
            "at": round(self.at, 3),
            "hasEnded": self.has_ended,
            "cpuSeconds": self.cpu_seconds and round(self.cpu_seconds, 2),
            "latest": _rounded(self.latest),
            "stretches": list(map(_rounded, self.stretches)),
        }


class Stretches:
    def __init__(self, earlier: Iterable[Stretch] = ()) -> None:
        self.all: list[Stretch] = []
        self._width = 1.0
        # The last sample as it came, which its stretch may since have swallowed.
        self.latest: Stretch | None = None
        for each in earlier:
            self.add(each)

    def add(self, sample: Stretch) -> None:
        self.latest = sample
        self._append(sample)
        while len(self.all) > MOST_STRETCHES:
            narrow, self.all, self._width = self.all, [], self._width * 2
            for each in narrow:
                self._append(each)

    def _append(self, new: Stretch) -> None:
        if self.all and self._slot(self.all[-1]) >= self._slot(new):
            last = self.all.pop()
            new = joined(self.all[-1].seconds if self.all else 0, last, new)
        self.all.append(new)

    def _slot(self, stretch: Stretch) -> int:
        # A sample comes a moment after its whole second.
        return math.ceil((stretch.seconds - 0.5) / self._width)

    def so_far(self, *, at: float, cpu_seconds: float | None, has_ended: bool) -> UseSoFar:
        assert self.latest
        return UseSoFar(at, has_ended, cpu_seconds, self.latest, tuple(self.all))


def _rounded(stretch: Stretch) -> Stretch:
    cpu, gpu = (each and round(each, 3) for each in (stretch.cpu, stretch.gpu))
    return stretch._replace(seconds=round(stretch.seconds, 2), cpu=cpu, gpu=gpu)


def with_peak(stretches: list[Stretch], peak: int, *, mark: int = 0, marked_at: float = 0) -> list[Stretch]:
    """Make the highest stretch agree with a peak that the samples may have missed.

    `mark` is the kernel's own high-water mark, which last rose by `marked_at`. A spike that neither it nor a
    sample came near to is known only to have come by the end.
    """
    position = max(range(len(stretches)), key=lambda each: (stretches[each].memory_bytes, each))
    if stretches[position].memory_bytes < peak * _NEAR_THE_PEAK:
        position = len(stretches) - 1
        if mark >= peak * _NEAR_THE_PEAK:
            position = min(sum(each.seconds < marked_at for each in stretches), position)
    return [
        each._replace(memory_bytes=peak if at == position else min(each.memory_bytes, peak))
        for at, each in enumerate(stretches)
    ]
