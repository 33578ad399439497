"""The pages of the fleet, and of what it saved."""

import asyncio
from typing import NamedTuple, cast, get_args

from aiohttp import web

from mulligan.client import InputError, NodeStatus, TopView
from mulligan.engine.reports.accounts import UsageGrouping
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, describe_memory, parse_amount
from mulligan.web.site import Page

_MOST_NODES = 200
_FULL = 0.95
# A week's report lists every job of that week.
_REPORT_FRESH_SECONDS = 60.0
_PERIODS = {"1d": "the last day", "7d": "the last week", "30d": "the last 30 days"}
_SICK = ("Away", "Unhealthy", "Quarantined")


class Gauge(NamedTuple):
    resource: str
    booked: int
    total: int

    @property
    def share(self) -> float:
        return self.booked / self.total

    @property
    def words(self) -> str:
        if self.resource == MEMORY:
            return f"{describe_memory(self.booked)} of {describe_memory(self.total)}"
        unit = 1000 if self.resource == CPU else 1
        return f"{self.booked / unit:,g} of {self.total / unit:,g}"


class FleetLoad(NamedTuple):
    running: int
    waiting: int
    # Of the nodes that take jobs.
    gauges: list[Gauge]
    ready: int
    sick: int

    @property
    def exhausted(self) -> list[str]:
        return [each.resource for each in self.gauges if each.share >= _FULL]


def gauges_of(*nodes: NodeStatus) -> list[Gauge]:
    gauges = (
        Gauge(
            resource,
            sum(parse_amount(resource, each.used.get(resource, "0")) for each in nodes),
            sum(parse_amount(resource, each.resources.get(resource, "0")) for each in nodes),
        )
        for resource in (CPU, MEMORY, GPU)
    )
    return [each for each in gauges if each.total]


def load_of(top: TopView) -> FleetLoad:
    ready = [each for each in top.nodes if each.state == "Ready"]
    return FleetLoad(
        running=top.running,
        waiting=top.waiting,
        gauges=gauges_of(*ready),
        ready=len(ready),
        sick=sum(each.state in _SICK for each in top.nodes),
    )


async def read_top(page: Page) -> TopView | None:
    return (await page.want("top", lambda client: client.top(), is_central=True)).value


async def fleet(request: web.Request) -> web.Response:
    page = Page(request)
    top, groups = await asyncio.gather(
        page.need("top", lambda client: client.top()), page.need("groups", lambda client: client.groups())
    )
    nodes = sorted(top.nodes, key=lambda each: (each.state not in _SICK, each.state == "Ready"))
    return page.render(
        "fleet.html",
        top=top,
        load=load_of(top),
        nodes=[(each, gauges_of(each)) for each in nodes[:_MOST_NODES]],
        groups=groups,
    )


async def savings(request: web.Request) -> web.Response:
    page = Page(request)
    period, by = page.query.get("since", "7d"), cast(UsageGrouping, page.query.get("by", "queue"))
    if period not in _PERIODS:
        raise InputError(f"since: give one of {', '.join(_PERIODS)}. `mulligan usage` takes any.")
    reading = await page.want(
        ("usage", period, by), lambda client: client.usage(since=period, by=by), _REPORT_FRESH_SECONDS
    )
    if reading.error and not reading.value:
        raise reading.error
    return page.render(
        "savings.html",
        report=reading.value,
        read_at=reading.read_at,
        period=period,
        periods=_PERIODS,
        by=by,
        groupings=get_args(UsageGrouping),
    )
