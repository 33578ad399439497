"""Jobs as Slurm's commands list them."""

import time
from datetime import datetime
from typing import NamedTuple

from mulligan.adapters.slurm.job_ids import our_id, slurm_id
from mulligan.adapters.slurm.script.placement import partition_of
from mulligan.client import ArrayRecord, BlockingClient, InputError, JobRecord, Listing, State
from mulligan.engine.job.people import user_of

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "OUT_OF_MEMORY": "OOM",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
}
# A job between attempts is pending, whatever ended the last one.
_STATES = {
    State.QUEUED: "PENDING",
    State.BACKOFF: "PENDING",
    State.RUNNING: "RUNNING",
    State.SUCCEEDED: "COMPLETED",
    State.CANCELLED: "CANCELLED",
}
_FAILURES = {"oom": "OUT_OF_MEMORY", "timeout": "TIMEOUT", "internal": "NODE_FAIL"}


class JobRow(NamedTuple):
    id: str
    name: str
    account: str
    partition: str
    user: str
    state: str
    node: str = ""
    seconds: float = 0
    exit_code: int = 0
    peak_bytes: int | None = None


def row_of_listing(job: Listing) -> JobRow:
    row = _row(job, job.last_category)
    return row if row.state == "PENDING" else row._replace(node=job.node or "", seconds=job.seconds or 0)


def row_of_unmade(array: ArrayRecord) -> JobRow | None:
    """Make one row for all of an array's indices that are not jobs yet."""
    if array.started == array.size:
        return None
    row = _row(array, None)._replace(state="CANCELLED" if array.state.is_final else "PENDING")
    return row._replace(id=f"{array.id}_[{array.index_ranges.from_position(array.started)}]")


def rows_of(client: BlockingClient, written_id: str) -> list[JobRow]:
    """List the row of a job, or of each job of an array. There are none for an unknown id."""
    job_id = our_id(written_id)
    try:
        return list(map(_row_of_record, client.results(job_id)))
    except InputError:
        return []


def duration(seconds: float) -> str:
    days, rest = divmod(int(seconds), 86400)
    return (f"{days}-" if days else "") + time.strftime("%H:%M:%S", time.gmtime(rest))


def _row_of_record(job: JobRecord) -> JobRow:
    last = job.attempts[-1] if job.attempts else None
    row = _row(job, last.category if last else None)
    if not last or row.state == "PENDING":
        return row._replace(exit_code=int(job.state is State.FAILED))
    end = last.finished_at or datetime.now().astimezone()
    return row._replace(
        node=last.node,
        seconds=max((end - (last.started_at or end)).total_seconds(), 0),
        exit_code=last.exit_code or 0,
        peak_bytes=last.peak_memory_bytes,
    )


def _row(job: Listing | JobRecord | ArrayRecord, category: str | None) -> JobRow:
    return JobRow(
        id=slurm_id(job.id),
        name=job.name or "",
        account=job.queue or "",
        partition=partition_of(job.job_set_id),
        user=user_of(job.submitted_by) or "",
        state=_STATES.get(job.state) or _FAILURES.get(category or "", "FAILED"),
    )
