"""The command `web`."""

from contextlib import closing

from mulligan.cli.browser import open_in_browser
from mulligan.cli.render.terminal import print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.web.server import WebServer


async def web(job: str | None, port: int | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        if job is not None:
            await JobClient(client).require(job)
    with closing(WebServer(pool, port)) as server:
        url = server.url(job)
        if as_json:
            print_json({"url": url})
        else:
            say(url)
        tell("Ready. Press Ctrl-C to stop.")
        if not as_json:
            open_in_browser(url)
        await server.serve()
