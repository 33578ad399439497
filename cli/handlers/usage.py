"""`mulligan usage`."""

import time

from mulligan.cli.render.results import print_rows_as_csv
from mulligan.cli.render.terminal import print_json, print_table, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.views.usage import UsageReader
from mulligan.engine.job.people import user_of
from mulligan.engine.model import moment, timestamp
from mulligan.engine.reports.accounts import Account, Ledger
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


async def usage(since: float, by: str, pool: str, *, as_json: bool, as_csv: bool) -> None:
    ledger = Ledger(since)
    async with pool_named(pool) as client:
        reader = UsageReader(JobClient(client))
        retention = await reader.retention()
        async for job, used in reader.since(since):
            name = {"queue": job.queue, "user": user_of(job.submitted_by), "template": used.template}[by]
            ledger.add(name or "unknown", used)
    period = {"since": timestamp(moment(since)), "visibleSince": timestamp(moment(time.time() - retention))}
    if as_json:
        print_json(
            period | {"by": by, "rows": ledger.accounts, "total": ledger.total, "unreadJobs": reader.unread}
        )
    elif as_csv:
        rows = [each.model_dump(mode="json") for each in ledger.accounts]
        print_rows_as_csv([by, *list(ledger.total.model_dump())[1:]], [list(each.values()) for each in rows])
    else:
        print_table([by.upper(), *_HEADINGS], map(_row, (*ledger.accounts, ledger.total)))
        tell(f"In hours of a core, a GPU and a GiB, since {period['since']}.")
    reach = (
        f"Temporal keeps ended jobs for {retention / _DAY:g}d, so this sees back to {period['visibleSince']}."
    )
    (warn if since < time.time() - retention - 60 else tell)(reach)
    if reader.unread:
        warn(f"{count(reader.unread, 'job')} could not be read. Unfinished ones need a control worker.")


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
