"""Sends logs and outputs as files, which a browser saves and never runs."""

import posixpath
from collections.abc import AsyncIterator, Callable
from urllib.parse import parse_qs, quote

from aiohttp import web

from mulligan.client import Client, MulliganError
from mulligan.engine.words import printable
from mulligan.web.site import Page

_MOST = 1 << 30


async def log(request: web.Request) -> web.StreamResponse:
    page, job = Page(request), request.match_info["id"]
    attempt, rank = page.number("attempt", 0, 0, _MOST) or None, page.number("rank", 0, 0, _MOST)
    name = job + (f".attempt-{attempt}" if attempt else "") + (f".rank-{rank}" if rank else "")
    return await _send(page, f"{name}.log", lambda client: client.read_log(job, attempt=attempt, rank=rank))


async def output(request: web.Request) -> web.StreamResponse:
    # A file's name need not be UTF-8.
    query = parse_qs(request.rel_url.raw_query_string, errors="surrogateescape")
    job, path = request.match_info["id"], query.get("path", [""])[0]
    return await _send(Page(request), posixpath.basename(path), lambda client: client.read_output(job, path))


async def _send(page: Page, name: str, read: Callable[[Client], AsyncIterator[bytes]]) -> web.StreamResponse:
    async def begin(client: Client) -> tuple[bytes, AsyncIterator[bytes]]:
        pieces = read(client)
        return await anext(pieces, b""), pieces

    first, rest = await page.site.call(begin)
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(printable(name), safe='')}",
            "Content-Security-Policy": "default-src 'none'; sandbox",
        }
    )
    await response.prepare(page.request)
    try:
        if page.request.method != "HEAD":
            await response.write(first)
            async for piece in rest:
                await response.write(piece)
        await response.write_eof()
    except (MulliganError, ConnectionError):
        # Only a broken connection keeps a browser from taking a part for the whole.
        if page.request.transport:
            page.request.transport.abort()
    return response
