"""The page of an array or a job set: its failures by cause, and its table of parameters and results."""

import asyncio
import hashlib
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from aiohttp import web

from mulligan.client import ArrayRecord, Client, InputError, JobDetails, JobRecord, State, Sweep
from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.reports.failure_groups import FailureGroup, failure_groups
from mulligan.engine.reports.result_filter import matching_rows
from mulligan.engine.reports.result_table import ResultRow, ResultTable, cell_text, is_numeral, result_table
from mulligan.web.pages.reasons import why_it_waits
from mulligan.web.rendering import job_path, set_path
from mulligan.web.site import Page

_ROWS_A_PAGE = 50
MOST_JOBS = 20_000
_MOST_COLUMNS, _MOST_GROUPS = 40, 12
_WAITING = "Waiting"
_MEBIBYTE = 1 << 20
_ASKS_FOR_ALL = ("sort", "q", "state", "cause", "page")


class Study(NamedTuple):
    """A sweep, with all that takes long to work out of it."""

    sweep: Sweep
    table: ResultTable
    # By a key that stays the same while jobs come and go.
    groups: dict[str, FailureGroup]
    counts: Counter[str]


async def array(page: Page, details: JobDetails) -> web.Response:
    record = details.record
    return await _render(
        page,
        (record.id, None),
        title=record.name,
        details=details,
        cancel_url=f"{job_path(record.id)}/cancel",
        retry_url=f"{job_path(record.id)}/retry",
        ui_url=await page.ui_url(record),
    )


async def job_set(request: web.Request) -> web.Response:
    page, name = Page(request), request.query.get("id", "")
    return await _render(
        page,
        (None, name),
        title=name,
        details=None,
        cancel_url=set_path(name, "/cancel"),
        retry_url=set_path(name, "/retry"),
        ui_url=None,
    )


async def _render(page: Page, which: tuple[str | None, str | None], **values: object) -> web.Response:
    study, is_whole = await _read(page, *which)
    table, problem = study.table, None
    try:
        table = _as_asked(page, study) if is_whole else table
    except InputError as error:
        table, problem = table._replace(rows=[]), str(error)
    is_awaited = not is_whole and any(map(page.query.get, _ASKS_FOR_ALL))
    pages = max(math.ceil(len(table.rows) / _ROWS_A_PAGE), 1)
    number = page.number("page", 1, 1, pages)
    rows = [] if is_awaited else table.rows[(number - 1) * _ROWS_A_PAGE :][:_ROWS_A_PAGE]
    columns = table.columns[2:][:_MOST_COLUMNS]
    waiting = next((each for each in study.sweep.jobs if each.state is State.QUEUED), None)
    arrays = [each for each in study.sweep.arrays if each.state is State.QUEUED]
    return page.render(
        "sweep.html",
        **values,
        study=study,
        is_whole=is_whole,
        # The first few jobs of a set say nothing of its size.
        counts=study.counts if is_whole or which[0] else None,
        why=await why_it_waits(page, (arrays[0] if arrays else waiting).id) if waiting else None,
        groups=list(study.groups.items())[:_MOST_GROUPS] if is_whole else [],
        columns=columns,
        numeric={each for each in columns if _holds_numbers(rows, each)},
        unmade={
            job for each in study.sweep.arrays for job in _never_made(each, [row.record for row in rows])
        },
        rows=[
            (row.record, row.values["state"], [cell_text(row.values.get(each)) for each in columns])
            for row in rows
        ],
        matches=len(table.rows),
        problem=problem,
        number=number,
        pages=pages,
        most_jobs=MOST_JOBS,
    )


async def _read(page: Page, array_id: str | None, job_set: str | None) -> tuple[Study, bool]:
    """Return all jobs, or while those are being read the first few, and which of the two it is."""
    readings, first, whole = page.site.readings, ("first", array_id, job_set), ("all", array_id, job_set)

    async def read(client: Client, earlier: Study | None, most: int) -> Study:
        before = earlier.sweep if earlier else None
        sweep = await client.sweep(array_id, job_set_id=job_set, earlier=before, limit=most)
        return earlier if earlier and sweep == before else await asyncio.to_thread(_study, sweep)

    few: Study | None = None
    if not readings.latest(whole):
        few = await page.need(first, lambda client: read(client, None, _ROWS_A_PAGE))
    waits = not (few and few.sweep.is_cut) or any(map(page.query.get, _ASKS_FOR_ALL))
    reading = await page.want(
        whole,
        lambda client: read(client, readings.latest(whole) or few, MOST_JOBS),
        patience=1.5 * waits,
        is_central=True,
    )
    if isinstance(reading.error, InputError):
        raise reading.error
    study = reading.value or few
    assert study
    return study, bool(reading.value) or not study.sweep.is_cut


def _study(sweep: Sweep) -> Study:
    groups = {
        hashlib.sha256(ascii(each.cause).encode()).hexdigest()[:12]: each
        for each in failure_groups(sweep.jobs)
    }
    return Study(sweep, _with_use(result_table(sweep.jobs)), groups, _counts(sweep))


def state_word(record: JobRecord) -> str:
    return _WAITING if record.state in (State.QUEUED, State.BACKOFF) else record.state.value


def _counts(sweep: Sweep) -> Counter[str]:
    """Count jobs by state. An array counts its own ended jobs, since some may be unread or have expired."""
    arrays: dict[str, ArrayRecord] = {each.id: each for each in sweep.arrays}
    counts, active = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for job in sweep.jobs:
        if job.index is None or (owner := job.id.rpartition(".")[0]) not in arrays:
            counts[state_word(job)] += 1
        elif job.state is State.RUNNING:
            active[owner][state_word(job)] += 1
    for each in arrays.values():
        ended = {"Succeeded": each.succeeded, "Failed": each.failed, "Cancelled": each.cancelled}
        counts.update(ended)
        left = each.size - sum(ended.values())
        if each.state.is_final or sweep.is_cut:
            counts["Cancelled" if each.state.is_final else "Unfinished"] += left
            continue
        # The index may be a moment behind the array.
        for word, jobs in active[each.id].items():
            counts[word] += min(jobs, left)
            left -= min(jobs, left)
        counts[_WAITING] += left
    return +counts


def _with_use(table: ResultTable) -> ResultTable:
    """Add what each job's last attempt took, under names that no parameter or result has."""
    names = []
    for name in ("attempts", "seconds", "peakMi"):
        while name in table.columns:
            name = f"job.{name}"
        names.append(name)
    for row in table.rows:
        if attempts := row.record.attempts:
            peak = attempts[-1].peak_memory_bytes
            use = (len(attempts), seconds_of(attempts[-1]), peak and round(peak / _MEBIBYTE, 1))
            row.values.update(zip(names, use, strict=True))
        row.values["state"] = state_word(row.record)
    return table._replace(columns=[*table.columns, *names])


def _as_asked(page: Page, study: Study) -> ResultTable:
    table, query = study.table, page.query
    if state := query.get("state"):
        table = table._replace(rows=[each for each in table.rows if each.values["state"] == state])
    if cause := query.get("cause"):
        ids = {each.id for each in study.groups[cause].jobs} if cause in study.groups else set()
        table = table._replace(rows=[each for each in table.rows if each.record.id in ids])
    table = matching_rows(table, query.get("q", ""))
    return table.sorted_by(query["sort"]) if query.get("sort") else table


def _never_made(array: ArrayRecord, jobs: list[JobRecord]) -> list[str]:
    """Pick the jobs that have no page, since their array ended before it came to them."""
    own = (each for each in jobs if array.state.is_final and each.id == f"{array.id}.{each.index}")
    return [
        each.id for each in own if (array.index_ranges.position_of(each.index or 0) or 0) >= array.started
    ]


def _holds_numbers(rows: list[ResultRow], column: str) -> bool:
    return all(is_numeral(text) for each in rows if (text := cell_text(each.values.get(column))))
