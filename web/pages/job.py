"""The page of one job."""

import asyncio
import json
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from mulligan.client import Attempt, Client, CurrentUse, JobDetails, JobRecord, State, UseCurve
from mulligan.engine import names
from mulligan.engine.job.attempt_record import seconds_of
from mulligan.engine.words import without_escapes
from mulligan.web.chart import chart_of
from mulligan.web.pages import sweep
from mulligan.web.pages.reasons import why_it_waits
from mulligan.web.readings import FRESH_SECONDS, Reading
from mulligan.web.rendering import job_path, since
from mulligan.web.site import SETTLED_SECONDS, Page

_MOST_CHARTED, _MOST_ATTEMPTS, _MOST_FILES = 5, 50, 200
_LOG_BYTES = 48 << 10
# A node may still be writing the last of a log, or copying it to the store.
_SETTLES_AFTER_SECONDS = 60


class LogTail(NamedTuple):
    text: str
    is_cut: bool


async def job_or_array(request: web.Request) -> web.Response:
    page, job_id = Page(request), request.match_info["id"]
    details = await page.need(("show", job_id), lambda client: client.show(job_id, with_use=False))
    if names.is_pack_id(job_id):
        # Its indices have the logs and curves.
        raise web.HTTPSeeOther(URL(job_path(job_id.rpartition(".")[0]), encoded=True))
    if isinstance(details.record, JobRecord):
        return await _job(page, details, details.record)
    return await sweep.array(page, details)


async def _job(page: Page, details: JobDetails, record: JobRecord) -> web.Response:
    attempts = record.attempts
    number = page.number("attempt", len(attempts), min(len(attempts), 1), len(attempts))
    rank = page.number("rank", 0, 0, details.spec.replicas - 1)
    charted = attempts[max(number - _MOST_CHARTED, 0) :][:_MOST_CHARTED]
    why, log, files, curves = await asyncio.gather(
        _nothing() if record.state.is_final else why_it_waits(page, record.id),
        _read_log(page, record, attempts[number - 1], rank) if attempts else _nothing(),
        _read_files(page, record) if record.outputs else _nothing(),
        asyncio.gather(*(_read_curve(page, record, each, rank) for each in charted)),
    )
    points = [each.value.points if each.value else () for each in curves]
    array = record.id.rpartition(".")[0] if record.index is not None else None
    return page.render(
        "job.html",
        record=record,
        spec=details.spec,
        array=array,
        ui_url=await page.ui_url(record),
        reasons=why.reasons if why and why.state is record.state else [],
        attempts=[(each, seconds_of(each)) for each in attempts[-_MOST_ATTEMPTS:]],
        number=number,
        rank=rank,
        chart=chart_of(list(zip(charted, points, strict=True)), details.spec.cpu),
        curves=curves,
        now=await _use_now(page, record, curves),
        log=log,
        files=files,
        most_files=_MOST_FILES,
        result=None if record.result is None else json.dumps(record.result, indent=2, ensure_ascii=False),
    )


async def _use_now(page: Page, record: JobRecord, curves: list[Reading[UseCurve]]) -> CurrentUse | None:
    if record.state is not State.RUNNING:
        return None
    return curves[-1].value.now if curves and curves[-1].value and not curves[-1].is_stale else None


async def _nothing() -> None:
    return None


def _freshness(attempt: Attempt) -> float:
    is_settled = attempt.finished_at and since(attempt.finished_at) > _SETTLES_AFTER_SECONDS
    return SETTLED_SECONDS if is_settled else FRESH_SECONDS


async def _read_curve(page: Page, record: JobRecord, attempt: Attempt, rank: int) -> Reading[UseCurve]:
    return await page.want(
        ("curve", record.id, attempt.number, attempt.finished_at, rank),
        lambda client: client.curve(record.id, attempt=attempt.number, rank=rank),
        _freshness(attempt),
    )


async def _read_files(page: Page, record: JobRecord) -> Reading[dict[str, int]]:
    return await page.want(
        ("outputs", record.outputs), lambda client: client.output_sizes(record.id), SETTLED_SECONDS
    )


async def _read_log(page: Page, record: JobRecord, attempt: Attempt, rank: int) -> Reading[LogTail]:
    async def read(client: Client) -> LogTail:
        # One byte more tells a log that is longer from one of just this length.
        pieces = client.read_log(record.id, attempt=attempt.number, rank=rank, last_bytes=_LOG_BYTES + 1)
        data = b"".join([each async for each in pieces])
        return LogTail(as_on_a_screen(data[-_LOG_BYTES:]), len(data) > _LOG_BYTES)

    return await page.want(("log", record.id, attempt.number, rank), read, _freshness(attempt))


def as_on_a_screen(data: bytes) -> str:
    """Drop colours, and keep of a progress bar only what it last drew."""
    lines = without_escapes(data.decode(errors="replace")).split("\n")
    return "\n".join(each.rstrip("\r").rpartition("\r")[2] for each in lines)
