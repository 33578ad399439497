"""Draws the screen of `mulligan top`."""

from datetime import datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from mulligan.client.internal.pool.client import DatedDecision, Overview
from mulligan.engine.pool.status import NodeStatus, QueueStatus, describe_elastic, in_use
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import CPU, MEMORY, describe_memory, parse_amount
from mulligan.engine.words import count, printable

_BAR = 10
# A table's gap and its headings.
_FRAME_LINES = 2
_COLOURS = {"Ready": "green", "Away": "red", "retry": "green"}


def draw_dashboard(pool: str, seen: Overview, height: int, status: str = "") -> RenderableType:
    roots = [queue for queue in seen.queues if "." not in queue.name]
    title = (
        f"Pool {pool} at {datetime.now():%H:%M:%S}: {sum(each.running for each in roots)} running, "
        f"{sum(each.waiting for each in roots)} waiting, {count(len(seen.nodes), 'node')}. {status}"
    )
    tables = [_queues(seen.queues), _nodes(seen.nodes), _decisions(seen.decisions)]
    if paused := [[job, node.name, "memory"] for node in seen.nodes for job in node.paused]:
        tables.insert(2, [["JOB", "NODE", "PAUSED FOR"], *paused])
    # The short tables are shown whole, and the long ones share what is left.
    room, shares = height - 1 - _FRAME_LINES * len(tables), {}
    for left, position in enumerate(sorted(range(len(tables)), key=lambda each: len(tables[each]))):
        shares[position] = min(len(tables[position]) - 1, max(room // (len(tables) - left), 1))
        room -= shares[position]
    drawn = (part for position, rows in enumerate(tables) for part in ("", _table(rows, shares[position])))
    return Group(Text(printable(title.strip()), style="bold", no_wrap=True), *drawn)


def _table(rows: list[list[str]], most: int) -> Table:
    headings, *body = rows
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        # Where the screen is narrow, a column that may wrap is the first to be cut.
        table.add_column(heading, no_wrap=heading not in ("JOB", "QUEUE", "NODE"))
    if len(body) > most:
        body = [*body[: most - 1], [f"and {len(body) - most + 1} more"]]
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


def _decisions(decisions: list[DatedDecision]) -> list[list[str]]:
    return [["TIME", "JOB", "TRY", "FAILURE", "DECISION", "NEXT"]] + [
        [
            f"{each.decided_at.astimezone():%H:%M:%S}",
            each.job,
            str(each.attempt),
            each.category,
            each.decision,
            "-"
            if each.delay_seconds is None
            else f"{describe_memory(each.memory_bytes)} in {format_duration(round(each.delay_seconds, 1))}",
        ]
        for each in decisions
    ]
