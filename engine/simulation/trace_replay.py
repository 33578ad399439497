"""Replays a trace through the code that sizes real jobs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field

from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.learning.template import Template
from mulligan.engine.model import Model
from mulligan.engine.retry.mutations import grow_memory
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.policy import DOUBLING


class Row(NamedTuple):
    template: str
    request: int
    peak: int
    seconds: float
    # Seconds since the trace's first start. Either every row has a start or none does.
    start: float | None = None
    cpus: float = 1
    # The shares of the run at which the high-water mark first passes 0%, 5%, … 95% of the peak.
    ramp: tuple[float, ...] = ()


class Figures(Model):
    """A replay's figures, as JSON that users read. Bytes are means over run time; grants include OOMs."""

    jobs: int
    efficiency: float
    oom_rate: float
    requested_efficiency: float
    requested_oom_rate: float
    requested_bytes: int
    granted_bytes: int
    used_bytes: int
    seconds: float
    # The share of memory that learning saves, with the OOM attempts of both sides counted.
    saving: float = Field(exclude=True)


@dataclass
class _Tally:
    jobs: int = 0
    seconds: float = 0
    used: float = 0
    granted: float = 0
    requested: float = 0
    granted_as_requested: float = 0
    ooms: int = 0
    requested_ooms: int = 0

    def add(self, row: Row, learned: list[int], as_requested: list[int]) -> None:
        self.jobs += 1
        self.seconds += row.seconds
        self.used += row.peak * row.seconds
        self.granted += sum(learned) * row.seconds
        self.requested += row.request * row.seconds
        self.granted_as_requested += sum(as_requested) * row.seconds
        self.ooms += len(learned) - 1
        self.requested_ooms += len(as_requested) - 1

    def figures(self) -> Figures:
        return Figures(
            jobs=self.jobs,
            efficiency=round(self.used / self.granted, 4),
            oom_rate=round(self.ooms / self.jobs, 4),
            requested_efficiency=round(self.used / self.granted_as_requested, 4),
            requested_oom_rate=round(self.requested_ooms / self.jobs, 4),
            requested_bytes=round(self.requested / self.seconds),
            granted_bytes=round(self.granted / self.seconds),
            used_bytes=round(self.used / self.seconds),
            seconds=round(self.seconds, 3),
            saving=1 - self.granted / self.granted_as_requested,
        )


def attempt_sizes(template: Template, row: Row) -> list[int]:
    """List a row's attempt sizes. The sizer grows a job up to its request, then the built-in policy does."""
    sizing = Sizing(template=row.template)
    sizes = [template.size(row.request, sizing)]
    while sizes[-1] < row.peak:
        if sizes[-1] < row.request:
            sizing = sizing.after_miss(sizes[-1])
            sizes.append(template.size(row.request, sizing))
        else:
            sizes.append(grow_memory(sizes[-1], DOUBLING))
    return sizes


def replay(rows: Iterable[Row]) -> tuple[Figures, dict[str, Figures]]:
    """Return the figures in all, and by template. Every row has a positive request, peak and run time."""
    whole = _Tally()
    known: dict[str, tuple[Template, _Tally]] = {}
    for row in rows:
        if row.template not in known:
            known[row.template] = Template("", row.template), _Tally()
        template, tally = known[row.template]
        sizes = attempt_sizes(template, row), attempt_sizes(Template("", row.template), row)
        whole.add(row, *sizes)
        tally.add(row, *sizes)
        report = AttemptReport(
            queue="",
            template=row.template,
            attempt=len(sizes[0]),
            result="Succeeded",
            finished_at=whole.seconds,
            seconds=row.seconds,
            request=row.request,
            peak=row.peak,
            blames={},
        )
        template.record(report, None)
    return whole.figures(), {name: tally.figures() for name, (_, tally) in known.items()}
