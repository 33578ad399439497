"""The first page, and the list of all jobs."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web
from yarl import URL

from mulligan.client import ArrayRecord, Explanation, InputError, JobRecord, Listing, State
from mulligan.web.pages.fleet import load_of, read_top
from mulligan.web.pages.reasons import why_it_waits
from mulligan.web.readings import FRESH_SECONDS
from mulligan.web.rendering import job_path, set_path
from mulligan.web.site import SETTLED_SECONDS, Page

_ROWS_A_SECTION, _ROWS_THAT_SUCCEEDED = 8, 5
_ROWS_A_PAGE, _MOST_PAGES = 50, 200
_MOST_EXPLAINED, _MOST_RUNNING = 10, 200
_RECENT = "7d"
_WAITING = "Waiting"
_STATES = (State.RUNNING, _WAITING, State.FAILED, State.SUCCEEDED, State.CANCELLED)


class JobLine(NamedTuple):
    job: Listing
    is_mine: bool
    # None until they have been read.
    record: JobRecord | ArrayRecord | None
    why: Explanation | None


class Section(NamedTuple):
    state: str
    lines: list[JobLine]
    has_more: bool


async def overview(request: web.Request) -> web.Response:
    page = Page(request)
    top, running, waiting, *ended = await asyncio.gather(
        read_top(page),
        _section(page, State.RUNNING, _ROWS_A_SECTION),
        _section(page, _WAITING, _ROWS_A_SECTION),
        _section(page, State.FAILED, _ROWS_A_SECTION, since=_RECENT),
        _section(page, State.SUCCEEDED, _ROWS_THAT_SUCCEEDED, since=_RECENT),
    )
    idle = await _idle_arrays(page, running.lines)
    sections = [
        running._replace(lines=[each for each in running.lines if each.job.id not in idle]),
        waiting._replace(lines=sorted([*idle.values(), *waiting.lines], key=lambda each: not each.is_mine)),
        *ended,
    ]
    return page.render("overview.html", sections=sections, top=top, load=top and load_of(top))


async def all_jobs(request: web.Request) -> web.Response:
    page = Page(request)
    filters = {name: page.query.get(name, "").strip() for name in ("state", "user", "queue", "name")}
    number = page.number("page", 1, 1, _MOST_PAGES)
    others = {name: filters[name] or None for name in ("user", "queue", "name")}
    listed = await _list(page, number * _ROWS_A_PAGE + 1, **_in_state(filters["state"]) | others)
    lines = await _lines(page, listed[(number - 1) * _ROWS_A_PAGE :][:_ROWS_A_PAGE])
    if filters["state"] == _WAITING and number == 1:
        running = await _list(page, _ROWS_A_PAGE + 1, **_in_state(State.RUNNING) | others)
        arrays = await _lines(page, [each for each in running if each.is_array])
        lines = [*(await _idle_arrays(page, arrays)).values(), *lines]
    elif idle := await _idle_arrays(page, lines):
        shown = (idle.get(each.job.id, each) for each in lines)
        lines = [each for each in shown if not (filters["state"] and each.job.id in idle)]
    return page.render(
        "jobs.html",
        lines=lines,
        top=await read_top(page),
        filters=filters,
        states=_STATES,
        number=number,
        has_next=len(listed) > number * _ROWS_A_PAGE and number < _MOST_PAGES,
    )


async def find(request: web.Request) -> web.Response:
    """Go to the job or the set of that id, or else list the jobs of that name."""
    page = Page(request)
    text = page.query.get("q", "").strip()
    with suppress(InputError):
        await page.need(("record", text), lambda client: client.get(text))
        raise web.HTTPSeeOther(URL(job_path(text), encoded=True))
    if text and await _list(page, 1, job_set_id=text):
        raise web.HTTPSeeOther(URL(set_path(text), encoded=True))
    raise web.HTTPSeeOther(URL("/jobs").with_query(name=text))


def _in_state(state: str) -> dict[str, Any]:
    return {"waiting": True} if state == _WAITING else {"state": state or None}


async def _list(page: Page, most: int, **wanted: Any) -> list[Listing]:
    return await page.need(
        ("list", most, *wanted.items()),
        lambda client: client.list_jobs(limit=most, brief=True, whole_arrays=True, **wanted),
    )


async def _section(page: Page, state: str, rows: int, since: str | None = None) -> Section:
    is_mine = page.site.is_mine
    listed = await _list(page, rows + 1, since=since, **_in_state(state))
    if len(listed) > rows and not all(map(is_mine, listed)):
        listed = await _list(page, rows, since=since, user=page.site.user, **_in_state(state)) + listed
    jobs = sorted({each.id: each for each in listed}.values(), key=lambda each: not is_mine(each))
    return Section(state, await _lines(page, jobs[:rows]), len(jobs) > rows)


async def _idle_arrays(page: Page, lines: list[JobLine]) -> dict[str, JobLine]:
    """Find the arrays of which no job runs. An array counts as running from when it makes its first."""
    arrays = [
        (each, each.record)
        for each in lines
        if isinstance(each.record, ArrayRecord) and each.job.state is State.RUNNING
    ]
    if not arrays:
        return {}
    running = await page.need(
        "all that run", lambda client: client.list_jobs(state=State.RUNNING, limit=_MOST_RUNNING, brief=True)
    )
    busy, idle = {each.id.rpartition(".")[0] for each in running}, {}
    for line, array in arrays:
        if array.id not in busy and array.started and len(running) < _MOST_RUNNING:
            why = await why_it_waits(page, array.job_id(array.started - 1))
            if why and why.state in (State.QUEUED, State.BACKOFF):
                idle[array.id] = line._replace(job=line.job.but(state=why.state), why=why)
    return idle


async def _lines(page: Page, jobs: list[Listing]) -> list[JobLine]:
    explained = [each.id for each in jobs if each.state in (State.QUEUED, State.BACKOFF)][:_MOST_EXPLAINED]

    async def line(job: Listing) -> JobLine:
        record = why = None
        if job.is_array or job.attempt_count or job.state.is_final:
            # A record changes with its line in the index, but for an array's counts.
            fresh = SETTLED_SECONDS if job.state.is_final else FRESH_SECONDS if job.is_array else 10
            record = (await page.want(("record", job), lambda client: client.get(job.id), fresh)).value
        if job.id in explained:
            why = await why_it_waits(page, job.id)
        return JobLine(job, page.site.is_mine(job), record, why)

    return await asyncio.gather(*map(line, jobs))
