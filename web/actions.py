"""Cancels and retries, as the person who started the server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from yarl import URL

from mulligan.client import Client, MulliganError
from mulligan.engine.words import first_few
from mulligan.web.rendering import job_path, set_path
from mulligan.web.site import SITE, PageNotice

_PATIENCE_SECONDS = 30.0
_CLIENTS_LOG = logging.getLogger("mulligan.client")
# A task is lost without a reference to it.
_going_on: set[asyncio.Task[PageNotice]] = set()


async def cancel(request: web.Request) -> web.Response:
    job, job_set = _target_of(request)

    async def act(client: Client) -> str:
        if job:
            # `cancel` would delete a schedule of that id.
            await client.get(job)
            return f"{job} is being cancelled." if await client.cancel(job) else f"{job} had already ended."
        ids = await client.cancel_set(str(job_set))
        return f"Cancelling {first_few(ids)}." if ids else "Every job of the set had already ended."

    return await _carry_out(request, act)


async def retry(request: web.Request) -> web.Response:
    (job, job_set), form = _target_of(request), await request.post()
    memory, time_limit, like = (
        str(form.get(each, "")).strip() or None for each in ("memory", "time", "like")
    )

    async def act(client: Client) -> str:
        # Otherwise the folder in which the server happened to be started would decide what a job gets.
        ids = await client.retry(
            job, job_set_id=job_set, memory=memory, time_limit=time_limit, like=like, same_inputs=True
        )
        return (
            f"These run again: {first_few(ids)}." if ids else "Nothing was retried: no such job has failed."
        )

    return await _carry_out(request, act)


def _target_of(request: web.Request) -> tuple[str | None, str | None]:
    job = request.match_info.get("id")
    return job, None if job else request.query.get("id", "")


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


async def _carry_out(request: web.Request, act: Callable[[Client], Awaitable[str]]) -> web.Response:
    """Act, and go back to the page with a notice. A slow action goes on, since half of one helps nobody."""
    site, (job, job_set) = request.app[SITE], _target_of(request)

    async def noting() -> PageNotice:
        _CLIENTS_LOG.addHandler(warnings := _Warnings())
        try:
            return PageNotice(" ".join([await site.call(act), *warnings.texts]))
        except MulliganError as error:
            words = str(error).replace("add force=True", "use the command line, with --force")
            return PageNotice(words, is_error=True)
        finally:
            _CLIENTS_LOG.removeHandler(warnings)
            site.readings.note_change()

    _going_on.add(task := asyncio.create_task(noting()))
    task.add_done_callback(_going_on.discard)
    notice = PageNotice("That has not finished yet. It goes on, and this page shows what comes of it.", True)
    with suppress(TimeoutError):
        notice = await asyncio.wait_for(asyncio.shield(task), _PATIENCE_SECONDS)
    back = URL(job_path(job) if job else set_path(str(job_set)), encoded=True)
    return web.Response(
        status=303, headers={"Location": str(back.extend_query(notice=site.leave_notice(notice)))}
    )
