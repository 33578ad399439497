"""Draws the screen of `mulligan top`."""

import time
from datetime import datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from mulligan.client.internal.pool.client import DatedDecision
from mulligan.client.internal.views.overview import MOST_ROWS, RunningJob, TopView
from mulligan.engine.pool.status import NodeStatus, QueueStatus, describe_elastic, in_use
from mulligan.engine.reports.job_text import what_follows
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import CPU, MEMORY, describe_memory, parse_amount
from mulligan.engine.words import count, printable

_BAR = 10
# A table's gap and its headings.
_FRAME_LINES = 2
_COLOURS = {"Ready": "green", "Away": "red", "retry": "green"}


def draw_dashboard(pool: str, seen: TopView, height: int, status: str = "") -> RenderableType:
    title = (
        f"Pool {pool} at {datetime.now():%H:%M:%S}: {seen.running} running, "
        f"{seen.waiting} waiting, {count(len(seen.nodes), 'node')}. {status}"
    )
    tables = [_queues(seen.queues), _nodes(seen.nodes), _decisions(seen.decisions)]
    if paused := [[job, node.name, "memory"] for node in seen.nodes for job in node.paused]:
        tables.insert(2, [["JOB", "NODE", "PAUSED FOR"], *paused])
    if seen.jobs:
        tables.insert(2, _jobs(seen.jobs))
    unlisted = (
        max(seen.running - len({each.id for each in seen.jobs}), 0) if len(seen.jobs) == MOST_ROWS else 0
    )
    hidden = {2: unlisted}
    # The short tables are shown whole, and the long ones share what is left.
    room, shares = height - 1 - _FRAME_LINES * len(tables), {}
    for left, position in enumerate(sorted(range(len(tables)), key=lambda each: len(tables[each]))):
        shares[position] = min(
            len(tables[position]) - 1 + bool(hidden.get(position)), max(room // (len(tables) - left), 1)
        )
        room -= shares[position]
    drawn = (
        part
        for position, rows in enumerate(tables)
        for part in ("", _table(rows, shares[position], hidden.get(position, 0)))
    )
    return Group(Text(printable(title.strip()), style="bold", no_wrap=True), *drawn)


def _table(rows: list[list[str]], most: int, unlisted: int) -> Table:
    headings, *body = rows
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        # Where the screen is narrow, a column that may wrap is the first to be cut.
        table.add_column(heading, no_wrap=heading not in ("JOB", "NAME", "QUEUE", "NODE"))
    if len(body) > most or unlisted:
        body = [*body[: most - 1], [f"and {len(body) - most + 1 + unlisted} more"]]
    for row in body:
        table.add_row(*(Text(printable(cell), style=_COLOURS.get(cell, ""), no_wrap=True) for cell in row))
    return table


def _bar(share: float) -> str:
    return ("█" * round(min(share, 1) * _BAR)).ljust(_BAR, "·")


def _queues(queues: list[QueueStatus]) -> list[list[str]]:
    busiest = sorted(queues, key=lambda queue: not (queue.waiting or queue.running))
    return [["QUEUE", "WAITING", "RUNNING", "SHARE"]] + [
        [
            each.name,
            str(each.waiting),
            str(each.running),
            f"{_bar(each.dominant_share)} {each.dominant_share:.0%}",
        ]
        for each in busiest
    ]


def _nodes(nodes: list[NodeStatus]) -> list[list[str]]:
    def load(node: NodeStatus, resource: str) -> str:
        used, total = (parse_amount(resource, each[resource]) for each in (node.used, node.resources))
        return f"{_bar(used / (total or 1))} {in_use(node, resource)}"

    troubled_first = sorted(nodes, key=lambda node: node.state == "Ready")
    rows = [["NODE", "STATE", "JOBS", "CPU", "MEMORY", "ELASTIC"]]
    for each in troubled_first:
        elastic = describe_elastic(each.elastic) if each.elastic else "-"
        rows.append([each.name, each.state, str(each.jobs), load(each, CPU), load(each, MEMORY), elastic])
    return rows if any(each.elastic for each in nodes) else [row[:-1] for row in rows]


def _jobs(jobs: list[RunningJob]) -> list[list[str]]:
    rows = [["JOB", "NAME", "NODE", "TIME", "MEMORY", "PEAK", "CPU", "GPU"], *map(_job, jobs)]
    return rows if any(row[-1] != "-" for row in rows[1:]) else [row[:-1] for row in rows]


def _job(job: RunningJob) -> list[str]:
    use, memory = job.use, f"-/{describe_memory(job.memory_bytes)}"
    if use and use.memory_bytes is not None:
        memory = f"{describe_memory(use.memory_bytes)}/{describe_memory(use.limit_bytes or job.memory_bytes)}"
    return [
        job.id if job.rank is None else f"{job.id} rank {job.rank}",
        job.name,
        job.node,
        format_duration(max(round(time.time() - job.started_at.timestamp()), 0)) if job.started_at else "-",
        memory,
        describe_memory(use.peak_memory_bytes) if use else "-",
        "paused" if use and use.paused else f"{use.cpu:.2f}" if use and use.cpu is not None else "-",
        f"{use.gpu:.2f}" if use and use.gpu is not None else "-",
    ]


def _decisions(decisions: list[DatedDecision]) -> list[list[str]]:
    return [["TIME", "JOB", "TRY", "FAILURE", "DECISION", "NEXT"]] + [
        [
            f"{each.decided_at.astimezone():%H:%M:%S}",
            each.job,
            str(each.attempt),
            each.category,
            what_follows(each.decision),
            "-"
            if each.delay_seconds is None
            else f"{describe_memory(each.memory_bytes)} in {format_duration(round(each.delay_seconds, 1))}",
        ]
        for each in decisions
    ]
