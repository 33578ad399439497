"""The site's addresses."""

import asyncio
import socket
from importlib.resources import files
from typing import NoReturn

from aiohttp import web
from aiohttp.typedefs import Handler

from mulligan.client import InputError, MulliganError
from mulligan.engine.errors import UnknownJobError
from mulligan.web import actions, downloads
from mulligan.web.guard import add_headers, guard
from mulligan.web.pages import fleet, job, job_lists, sweep
from mulligan.web.site import SITE, Page, Site

_JOB = "/jobs/{id:[^/]+}"
_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_EXPIRED = (
    "It may have expired: Temporal forgets a job some days after its end, as the namespace's retention says. "
    "Otherwise the address is mistyped, or is of another fleet."
)
_OUTAGE = "This page keeps trying. Jobs are not lost in an outage, and `mulligan doctor` says what is wrong."


async def serve(listener: socket.socket, pool: str, token: str, temporal: str | None) -> NoReturn:
    app = web.Application(middlewares=[guard(token), _plain_words])
    app[SITE] = Site(pool, temporal)
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", job_lists.overview),
            web.get("/jobs", job_lists.all_jobs),
            web.get("/find", job_lists.find),
            web.get(_JOB, job.job_or_array),
            web.get(f"{_JOB}/log", downloads.log),
            web.get(f"{_JOB}/output", downloads.output),
            web.post(f"{_JOB}/cancel", actions.cancel),
            web.post(f"{_JOB}/retry", actions.retry),
            web.get("/set", sweep.job_set),
            web.post("/set/cancel", actions.cancel),
            web.post("/set/retry", actions.retry),
            web.get("/fleet", fleet.fleet),
            web.get("/savings", fleet.savings),
            web.get("/static/{name}", _static),
        ]
    )
    # A log of requests would hold the token.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        while True:
            await asyncio.Event().wait()
    finally:
        await runner.cleanup()


async def _static(request: web.Request) -> web.Response:
    if not (kind := _STATIC.get(name := request.match_info["name"])):
        return web.Response(status=404)
    return web.Response(body=(files("mulligan.web") / "static" / name).read_bytes(), content_type=kind)


@web.middleware
async def _plain_words(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        return Page(request).explain(404, "There is no such page", "Check the address.")
    except UnknownJobError as error:
        return Page(request).explain(404, "Not found, or expired", error, _EXPIRED)
    except InputError as error:
        return Page(request).explain(400, "That cannot be shown", error)
    except MulliganError as error:
        return Page(request).explain(503, "No answer", error, _OUTAGE)
