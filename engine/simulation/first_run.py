"""Replays a trace as a first run: a row knows only the rows that have ended by its start."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.learning.template import Template
from mulligan.engine.model import Model
from mulligan.engine.retry.mutations import grow_memory
from mulligan.engine.scheduling.booking_target import target_for
from mulligan.engine.scheduling.growth import fall_deadline
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.spec.policy import DOUBLING, ElasticMemory

_SETTLES_AFTER = fall_deadline(ElasticMemory().settle_after)


class LearnedFigures(Model):
    efficiency: float
    oom_rate: float


class ElasticFigures(Model):
    efficiency: float


class FirstRun(Model):
    """The figures of a first run. This is JSON that users read."""

    learned: LearnedFigures
    elastic: ElasticFigures


def first_run(rows: Sequence[Row]) -> FirstRun:
    """Replay a trace as a first run. Room is unlimited, so templates have no bearing on each other."""
    by_template: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_template[row.template].append(row)
    used = sum(row.peak * row.seconds for row in rows)
    granted, ooms = map(sum, zip(*map(_learned, by_template.values()), strict=True))
    return FirstRun(
        learned=LearnedFigures(efficiency=round(used / granted, 4), oom_rate=round(ooms / len(rows), 4)),
        elastic=ElasticFigures(efficiency=round(used / sum(map(_elastic, by_template.values())), 4)),
    )


def _report(row: Row, now: float, outgrew: int | None = None) -> AttemptReport:
    return AttemptReport(
        queue="",
        template=row.template,
        attempt=1,
        result="Stopped" if outgrew else "Succeeded",
        finished_at=now,
        seconds=row.seconds,
        request=row.request,
        peak=row.peak,
        outgrew=outgrew,
        blames={},
    )


def _learned(rows: list[Row]) -> tuple[float, int]:
    """Return byte-seconds and OOMs under learned sizes. A too small attempt runs the row's whole time."""
    template, granted, ooms = Template("", rows[0].template), 0.0, 0
    # When an attempt ends, or with the size 0 when its row arrives. At one moment, ends come first.
    events = [(row.start or 0, True, number, 0) for number, row in enumerate(rows)]
    sizings = [Sizing(template=template.name)] * len(rows)
    failed: set[int] = set()
    heapq.heapify(events)
    while events:
        now, _, number, size = heapq.heappop(events)
        row = rows[number]
        if size >= row.peak:
            template.record(_report(row, now), None)
            continue
        if size:
            ooms += 1
            if number not in failed:
                template.record(_report(row, now, outgrew=size), None)
            failed.add(number)
            sizings[number] = sizings[number].after_miss(size)
        size = (
            grow_memory(size, DOUBLING)
            if size >= row.request
            else template.size(row.request, sizings[number])
        )
        granted += size * row.seconds
        heapq.heappush(events, (now + row.seconds, False, number, size))
    return granted, ooms


@dataclass
class _Unsettled:
    row: Row
    size: int
    since: float

    def booked_until(self, now: float) -> float:
        """Return the byte-seconds booked since the last call."""
        seconds, self.since = now - self.since, now
        return max(self.size, target_for(self.row.peak)) * seconds


def _elastic(rows: list[Row]) -> float:
    """Return the byte-seconds booked under elastic memory. A row peaks at once, and has no OOM."""
    template, booked = Template("", rows[0].template), 0.0
    settles, ends, starts = range(3)
    events = [
        ((row.start or 0) + offset, kind, number)
        for number, row in enumerate(rows)
        for offset, kind in ((min(_SETTLES_AFTER, row.seconds), settles), (row.seconds, ends), (0, starts))
    ]
    # The unsettled rows are grouped by request, since that decides the learned size.
    unsettled: dict[int, dict[int, _Unsettled]] = defaultdict(dict)
    largest: dict[int, int] = {}
    for now, kind, number in sorted(events):
        row = rows[number]
        if kind == starts:
            size = template.first_booking(row.request)
            unsettled[row.request][number] = _Unsettled(row, size, now)
            largest[row.request] = max(size, largest.get(row.request, 0))
        elif kind == settles:
            if first := unsettled[row.request].pop(number, None):
                booked += first.booked_until(now)
            booked += target_for(row.peak) * max(row.seconds - _SETTLES_AFTER, 0)
        else:
            template.record(_report(row, now), None)
            for request in [each for each in largest if unsettled[each]]:
                if (size := template.first_booking(request)) < largest[request]:
                    largest[request] = size
                    for sibling in unsettled[request].values():
                        booked += sibling.booked_until(now)
                        sibling.size = min(sibling.size, size)
    return booked
