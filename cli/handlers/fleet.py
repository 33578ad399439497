"""`top`, `rounds`, `nodes`, `cordon`, `uncordon`, `drain`, `doctor` and `usage`."""

import asyncio
import itertools
import sys
import time

from rich.console import Console
from rich.live import Live

from mulligan.cli.render.dashboard import draw_dashboard
from mulligan.cli.render.pilots import print_groups, print_pilot_accounts
from mulligan.cli.render.results import print_rows_as_csv
from mulligan.cli.render.savings import SAVINGS_HEADINGS, savings_cells
from mulligan.cli.render.terminal import print_columns, print_json, print_table, say, shown_hours, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import plain_errors
from mulligan.client.internal.views.checkup import check_fleet
from mulligan.client.internal.views.overview import OverviewReader
from mulligan.client.internal.views.usage import usage_report
from mulligan.engine.errors import UnavailableError
from mulligan.engine.model import timestamp
from mulligan.engine.pool.status import NodeStatus, in_use
from mulligan.engine.reports.accounts import Account, UsageGrouping
from mulligan.engine.spec.quantities import CPU, MEMORY
from mulligan.engine.words import count

_LOOKS_BETWEEN_REMINDERS = 20
_USAGE_HEADINGS = [
    "JOBS",
    "CPU",
    "CPU USED",
    "GPU",
    "MEMORY",
    "MEMORY USED",
    "WASTED CPU",
    "WASTED GPU",
    "WASTED MEMORY",
    "RESCUED JOBS",
]
_DAY = 86400


async def nodes(pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found, groups = await client.nodes(), [each.status for each in await client.groups()]
    if as_json:
        print_json({"nodes": found} | ({"groups": groups} if groups else {}))
        return
    if found or not groups:
        _print_nodes(found)
    if groups:
        print_groups(groups, is_first=not found)


def _print_nodes(found: list[NodeStatus]) -> None:
    print_columns(
        found,
        {
            "NAME": lambda node: node.name,
            "STATE": lambda node: node.state,
            "JOBS": lambda node: node.jobs,
            "CPU": lambda node: in_use(node, CPU),
            "MEMORY": lambda node: in_use(node, MEMORY),
            "OTHER": lambda node: ",".join(
                f"{each}={in_use(node, each)}" for each in node.resources if each not in (CPU, MEMORY)
            ),
            "LABELS": lambda node: ",".join(f"{key}={value}" for key, value in node.labels.items()),
            "TAINTS": lambda node: ",".join(
                f"{each.key}{'=' if each.value else ''}{each.value}:{each.effect}" for each in node.taints
            ),
            "REASON": lambda node: (
                f"Until {timestamp(node.quarantined_until)}: {node.reason}"
                if node.quarantined_until
                else node.reason
            ),
        },
    )


async def rounds(limit: int, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = await client.rounds(limit)
    if as_json:
        print_json({"rounds": found})
        return
    print_columns(
        found,
        {
            "ID": lambda each: each.id,
            "FAILURES": lambda each: each.failures,
            "PROBE CALLS": lambda each: each.probe_calls,
            "PROBED SHAPES": lambda each: each.probed_shapes,
            "UNPLACED SHAPES": lambda each: each.unplaced_shapes,
            "DECISIONS": lambda each: ",".join(f"{name}={number}" for name, number in each.decisions.items()),
        },
    )


async def cordon(names: list[str], pool: str, *, cordoned: bool) -> None:
    async with pool_named(pool) as client:
        await client.cordon(names, cordoned=cordoned)
    say("\n".join(f"{name} {'cordoned' if cordoned else 'uncordoned'}" for name in names))


async def drain(names: list[str], pool: str) -> None:
    async with pool_named(pool) as client:
        await client.drain(names)
        told, looks = set(), itertools.count(1)
        while reason := await _why_not_drained(client, names):
            if reason not in told:
                tell(reason)
            told.add(reason)
            await asyncio.sleep(0.5)
            # A pool that was replaced meanwhile has lost the request.
            if next(looks) % _LOOKS_BETWEEN_REMINDERS == 0:
                await client.stop_jobs_on(names)
    say("\n".join(f"{name} drained" for name in names))


async def _why_not_drained(pool: PoolClient, names: list[str]) -> str | None:
    try:
        left = sum(node.jobs for node in await pool.nodes() if node.name in names)
    except UnavailableError as error:
        return f"Waiting: {error}"
    return f"Waiting for {count(left, 'job')} to stop." if left else None


async def top(pool: str, interval: float, *, once: bool, as_json: bool) -> None:
    console = Console()
    async with pool_named(pool) as client:
        reader = OverviewReader(JobClient(client))
        seen = await reader.read()
        if as_json:
            print_json(seen)
        elif once or not sys.stdout.isatty():
            Console(width=None if sys.stdout.isatty() else 200).print(draw_dashboard(pool, seen, sys.maxsize))
        else:
            with Live(console=console, screen=True, auto_refresh=False) as live:
                status = ""
                while True:
                    live.update(
                        draw_dashboard(pool, seen, console.height, status or "Ctrl-C quits."), refresh=True
                    )
                    await asyncio.sleep(interval)
                    try:
                        with plain_errors(client.client):
                            seen, status = await reader.read(), ""
                    except UnavailableError as error:
                        status = f"Out of date: {error}"


async def doctor(pool: str, *, as_json: bool) -> int:
    findings = []
    async for each in check_fleet(pool):
        findings.append(each)
        if not as_json:
            say(f"{each.status:<8} {each.check:<18} {each.message}")
        if each.fix and not as_json:
            say(f"{'':<27} Fix: {each.fix}")
    if as_json:
        print_json({"checks": findings})
    return int(any(each.status == "failed" for each in findings))


async def usage(since: float, by: UsageGrouping, pool: str, *, as_json: bool, as_csv: bool) -> None:
    async with pool_named(pool) as client:
        report = await usage_report(JobClient(client), since, by)
    retention = time.time() - report.visible_since.timestamp()
    if as_json:
        print_json(report)
    elif as_csv:
        rows = [each.model_dump(mode="json") for each in report.rows]
        print_rows_as_csv([by, *list(report.total.model_dump())[1:]], [list(each.values()) for each in rows])
    else:
        print_table([by.upper(), *_USAGE_HEADINGS], map(_usage_row, (*report.rows, report.total)))
        say("")
        accounts = (*report.rows, report.total)
        print_table([by.upper(), *SAVINGS_HEADINGS], ([each.name, *savings_cells(each)] for each in accounts))
        print_pilot_accounts(report.pilots)
        tell(f"In hours of a core, a GPU and a GiB, since {timestamp(report.since)}.")
    (warn if since < report.visible_since.timestamp() - 60 else tell)(
        f"Temporal keeps ended jobs for {int(retention) / _DAY:g}d, "
        f"so this sees back to {timestamp(report.visible_since)}."
    )
    if left_out := report.total.jobs_not_compared:
        tell(f"The comparison with requests leaves out {count(left_out, 'job')} of an earlier release.")
    if report.unread_jobs:
        warn(f"{count(report.unread_jobs, 'job')} could not be read. Unfinished ones need a control worker.")


def _usage_row(account: Account) -> list[object]:
    hours = (
        account.cpu_hours_booked,
        account.cpu_hours_used,
        account.gpu_hours_booked,
        account.memory_hours_booked,
        account.memory_hours_used,
        account.cpu_hours_wasted,
        account.gpu_hours_wasted,
        account.memory_hours_wasted,
    )
    return [account.name, account.jobs, *map(shown_hours, hours), str(account.jobs_rescued)]
