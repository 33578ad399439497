"""`mulligan usage`."""

import time

from mulligan.cli.render.results import print_rows_as_csv
from mulligan.cli.render.terminal import print_json, print_table, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.views.usage import usage_report
from mulligan.engine.model import timestamp
from mulligan.engine.reports.accounts import Account, UsageGrouping
from mulligan.engine.words import count

_HEADINGS = [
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
        print_table([by.upper(), *_HEADINGS], map(_row, (*report.rows, report.total)))
        tell(f"In hours of a core, a GPU and a GiB, since {timestamp(report.since)}.")
    (warn if since < report.visible_since.timestamp() - 60 else tell)(
        f"Temporal keeps ended jobs for {int(retention) / _DAY:g}d, "
        f"so this sees back to {timestamp(report.visible_since)}."
    )
    if report.unread_jobs:
        warn(f"{count(report.unread_jobs, 'job')} could not be read. Unfinished ones need a control worker.")


def _row(account: Account) -> list[object]:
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
    shown = (f"{each:.1f}" if each >= 1 else f"{each:.4f}" if each else "0" for each in hours)
    return [account.name, account.jobs, *shown, str(account.jobs_rescued)]
