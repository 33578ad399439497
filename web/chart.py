"""Lays out attempts' curves side by side, on one scale. Positions are percentages of a panel."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from mulligan.client import Attempt, UsePoint
from mulligan.engine.spec.categories import OOM

_HEADROOM = 1.08
_MOST_TICKS = 5


class ChartMark(NamedTuple):
    x: float
    y: float
    seconds: float
    memory_bytes: int


class ChartPanel(NamedTuple):
    attempt: Attempt
    seconds: float
    peak_bytes: int
    # Paths, each empty if there is nothing to draw.
    memory: str
    limit: str
    booked: str
    cpu: str
    gpu: str
    request_y: float
    growth: list[ChartMark]
    # The left edge and the width of each.
    pauses: list[tuple[float, float]]
    oom: ChartMark | None


class Chart(NamedTuple):
    panels: list[ChartPanel]
    # The height and the bytes of each line of the grid.
    ticks: list[tuple[float, int]]
    most_cores: float


def chart_of(curves: Sequence[tuple[Attempt, Sequence[UsePoint]]], cores: float) -> Chart | None:
    if not (points := [point for _, each in curves for point in each]):
        return None
    highest = max(
        *(attempt.memory_bytes for attempt, _ in curves),
        *(max(each.memory_bytes, each.limit_bytes, each.booked_bytes) for each in points),
    )
    top = max(highest, 1) * _HEADROOM
    step = 1 << max(math.ceil(math.log2(top / _MOST_TICKS)), 0)
    busiest = max(max(each.cpu or 0, each.gpu or 0) for each in points)
    # A reading a little over a whole number of cores is noise.
    most_cores = cores if busiest <= cores * _HEADROOM else math.ceil(busiest / _HEADROOM)
    return Chart(
        [_panel(attempt, each, top, max(most_cores * _HEADROOM, 0.001)) for attempt, each in curves],
        [(_height(size, top), size) for size in range(0, int(top), step)],
        most_cores,
    )


def _height(value: float, top: float) -> float:
    return round(100 - min(value / top, 1) * 100, 2)


def _panel(attempt: Attempt, points: Sequence[UsePoint], top: float, top_cores: float) -> ChartPanel:
    seconds = points[-1].seconds if points else 0
    edges = [0, *(round(each.seconds / seconds * 100, 2) if seconds else 100 for each in points)]
    stretches = list(zip(edges, edges[1:], points, strict=False))

    def steps(value: Callable[[UsePoint], float | None], top: float) -> str:
        """Draw each stretch at its own height, since a slope would claim what was not measured."""
        if all(value(each) is None for each in points):
            return ""
        return "".join(
            f"{'V' if number else 'M0 '}{_height(value(each) or 0, top)}H{right}"
            for number, (_, right, each) in enumerate(stretches)
        )

    paused = (list(run) for is_paused, run in groupby(stretches, lambda each: each[2].paused) if is_paused)
    peak = max((each.memory_bytes for each in points), default=0)
    is_booked_apart = any(each.booked_bytes != attempt.memory_bytes for each in points)
    return ChartPanel(
        attempt=attempt,
        seconds=seconds,
        peak_bytes=peak,
        memory=steps(lambda each: each.memory_bytes, top),
        limit=steps(lambda each: each.limit_bytes, top),
        booked=steps(lambda each: each.booked_bytes, top) if is_booked_apart else "",
        cpu=steps(lambda each: each.cpu, top_cores),
        gpu=steps(lambda each: each.gpu, top_cores),
        request_y=_height(attempt.memory_bytes, top),
        growth=[
            ChartMark(left, _height(each.limit_bytes, top), each.seconds, each.limit_bytes)
            for before, (left, _, each) in zip(
                [attempt.memory_bytes, *(each.limit_bytes for each in points)], stretches, strict=False
            )
            if each.limit_bytes > before
        ],
        pauses=[(run[0][0], round(run[-1][1] - run[0][0], 2)) for run in paused],
        oom=ChartMark(100, _height(peak, top), seconds, peak) if points and attempt.category == OOM else None,
    )
