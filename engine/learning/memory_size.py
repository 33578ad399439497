"""Chooses a job's memory from the peaks of its template's earlier jobs."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.quantities import MEBIBYTE

MOST_SAMPLES = 100
MOST_MISSES = 4
# Each older sample counts this much less.
_DECAY = 0.97
# An OOM costs the attempt that it wastes, and on top of that this many average jobs.
_OOM_PRICE = 4
_MARGIN = 0.02
_MARGIN_OF_ONE_SAMPLE = 0.3
_HEADROOM = 64 * MEBIBYTE
_LEAST_GROWTH = 1.25
_BLIND_GROWTH = 1.5


class Sample(NamedTuple):
    peak: int
    seconds: float
    request: int
    # Whether memory was only looked at now and then, in which case no limit may be set from the peak.
    may_miss_peak: bool = False


def sample_of(peak: int, seconds: float, request: int, *, may_miss_peak: bool = False) -> Sample:
    """Make a sample of rounded figures, so that many compress well."""
    return Sample(
        -(-peak // (64 << 10)) * (64 << 10), float(f"{max(seconds, 0.01):.2g}"), request, may_miss_peak
    )


def relevant(samples: Sequence[Sample], request: int) -> Sequence[Sample]:
    """Pick the samples that bear on a request. A job that asks for more than any before may be bigger."""
    if alike := [each for each in samples if each.request == request]:
        return alike
    return samples if any(each.request > request for each in samples) else ()


def choose_size(samples: Sequence[Sample], request: int, sizing: Sizing) -> int:
    """Choose a job's memory from samples, oldest first. After a miss the size grows, up to the request."""
    samples = relevant(samples, request)
    size = _least_waste(samples, sizing.too_small) or 0
    if not sizing.misses:
        request_held_all = all(each.peak <= request for each in samples)
        return min(size or request, request) if request_held_all else size
    if sizing.misses >= MOST_MISSES:
        return request
    grown = max(size or sizing.too_small * _BLIND_GROWTH**sizing.misses, sizing.too_small * _LEAST_GROWTH)
    return min(_whole_mebibytes(grown), request)


def _least_waste(samples: Sequence[Sample], above: int) -> int | None:
    """Find the padded peak that wastes least as a size. A job that it would not hold costs a second try."""
    weights = accumulate(samples, lambda weight, _: weight * _DECAY, initial=1.0)
    weighed = sorted(
        (each, weight) for each, weight in zip(reversed(samples), weights, strict=False) if each.peak > above
    )
    if not weighed:
        return None
    peaks = [each.peak for each, _ in weighed]
    jobs = [0, *accumulate(weight for _, weight in weighed)]
    time = [0, *accumulate(weight * each.seconds for each, weight in weighed)]
    mean_peak = sum(weight * each.seconds * each.peak for each, weight in weighed) / time[-1]
    padding = 1 + _MARGIN + _MARGIN_OF_ONE_SAMPLE / len(samples)
    sizes = [_whole_mebibytes(peak * padding + _HEADROOM) for peak in peaks]

    def cost(size: int) -> float:
        held = bisect_right(peaks, size)
        return (
            size
            + (1 - time[held] / time[-1]) * sizes[-1]
            + (1 - jobs[held] / jobs[-1]) * _OOM_PRICE * mean_peak
        )

    return min(sizes, key=cost)


def _whole_mebibytes(size: float) -> int:
    return math.ceil(size / MEBIBYTE) * MEBIBYTE
