"""Draws an attempt's use for `show`: what it uses now, and its curve."""

import math
from collections.abc import Callable, Sequence

from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve, UsePoint
from mulligan.engine.reports.spec_details import SpecDetails
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory

_WIDTH = 50
_LEVELS = "▁▂▃▄▅▆▇█"
_MOST_RANKS = 8
# A peak includes a few MiB of code that no sample counts, which must not look like a spike.
_LEAST_SCALE = 32 << 20

Figure = Callable[[UsePoint], float | None]


def describe_current(uses: Sequence[CurrentUse], spec: SpecDetails) -> str:
    lines = [
        (f"rank {each.rank}: " if spec.replicas > 1 else "") + _describe(each, spec)
        for each in uses
        if each.memory_bytes is not None
    ]
    if (more := len(lines) - _MOST_RANKS) > 0:
        lines[_MOST_RANKS:] = [f"and {more} more, which --json shows"]
    return "\n".join(lines)


def _describe(use: CurrentUse, spec: SpecDetails) -> str:
    parts = [describe_memory(use.memory_bytes or 0)]
    if use.limit_bytes:
        parts[0] += f" of {describe_memory(use.limit_bytes)}"
    if use.cpu is not None:
        parts.append(f"{use.cpu:.2f} of {spec.cpu:g} cpu")
    if use.gpu is not None:
        parts.append(f"{use.gpu:.2f} of {spec.gpus} GPU")
    if use.gpu_memory_bytes is not None:
        parts.append(f"{describe_memory(use.gpu_memory_bytes)} of GPU memory")
    return ", ".join([*parts, "paused"] if use.paused else parts)


def chart(curve: UseCurve, spec: SpecDetails) -> list[str]:
    """Draw a line for each figure. A column has the highest within its time, so that no spike is lost."""
    points = curve.points
    peak = max(each.memory_bytes for each in points)
    bookings, limits = [each.booked_bytes for each in points], [each.limit_bytes for each in points]
    has_moved = len(set(bookings)) > 1
    top = max(peak, _LEAST_SCALE, *(bookings if has_moved else ()))
    limit = f", limit {_span(limits)}" if any(limits) else ""
    rows = [
        ("memory", _bars(points, lambda each: each.memory_bytes, top), f"peak {describe_memory(peak)}{limit}")
    ]
    if has_moved:
        rows.append(("booked", _bars(points, lambda each: each.booked_bytes, top), _span(bookings)))
    busy: list[tuple[str, Figure, float]] = [
        ("cpu", lambda each: each.cpu, spec.cpu),
        ("GPU", lambda each: each.gpu, spec.gpus),
    ]
    for name, figure, asked in busy:
        if (mean := _mean(points, figure)) is not None:
            highest = max(asked, *(figure(each) or 0 for each in points))
            rows.append((name, _bars(points, figure, highest), f"mean {mean:.2f} of {asked:g}"))
    if most := max(each.gpu_memory_bytes or 0 for each in points):
        bars = _bars(points, lambda each: each.gpu_memory_bytes, most)
        rows.append(("on GPU", bars, f"peak {describe_memory(most)}"))
    if any(each.paused for each in points):
        rows.append(("paused", _bars(points, lambda each: each.paused or None, 1), ""))
    seconds = points[-1].seconds
    length = format_duration(round(seconds, 1) if seconds < 60 else round(seconds))
    rank = f", rank {curve.rank}," if spec.replicas > 1 else ""
    return [
        f"Attempt {curve.attempt}{rank} over {length}",
        *(f"{name:>6} |{bars}| {words}".rstrip() for name, bars, words in rows),
    ]


def _span(sizes: list[int]) -> str:
    return " to ".join(dict.fromkeys(map(describe_memory, (min(sizes), max(sizes)))))


def _with_starts(points: Sequence[UsePoint]) -> list[tuple[float, UsePoint]]:
    return list(zip([0, *(each.seconds for each in points)], points, strict=False))


def _mean(points: Sequence[UsePoint], figure: Figure) -> float | None:
    known = [
        (each.seconds - start, value)
        for start, each in _with_starts(points)
        if (value := figure(each)) is not None
    ]
    seconds = sum(length for length, _ in known)
    return sum(length * value for length, value in known) / seconds if seconds else None


def _bars(points: Sequence[UsePoint], figure: Figure, top: float) -> str:
    levels, scale = [-1] * _WIDTH, _WIDTH / (points[-1].seconds or 1)
    for start, each in _with_starts(points):
        if (value := figure(each)) is not None:
            first = min(round(start * scale), _WIDTH - 1)
            level = min(max(math.ceil(value / (top or 1) * len(_LEVELS)) - 1, 0), len(_LEVELS) - 1)
            for column in range(first, max(round(each.seconds * scale), first + 1)):
                levels[column] = max(levels[column], level)
    return "".join(_LEVELS[each] if each >= 0 else " " for each in levels)
