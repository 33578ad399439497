"""Lets in only the person who started the server, and no other site in their browser."""

import asyncio
import os
import re
import secrets
import sys

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from mulligan.web.rendering import problem_page
from mulligan.worker.embedded.peer_owner import SocketTables

# Any port, since `ssh -L` may change it. Another name could be a stranger's, pointed at this machine.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(?::([0-9]{1,5}))?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    # With `no-referrer`, a browser sends our own forms without their origin.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_NEEDS_TOKEN = (
    "Open the address that `mulligan web` or `mulligan up` printed, with its token. This link then works. "
    "If someone sent it to you, run `mulligan web` yourself."
)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def guard(token: str) -> Middleware:
    sockets = SocketTables() if sys.platform == "linux" else None

    def is_token(given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), token.encode())

    async def is_other_user(request: web.Request) -> bool:
        """A token can leak here: `ps` shows a browser's arguments, and a cookie goes to every port."""
        if not (sockets and request.transport):
            return bool(sockets)
        peer, own = map(request.transport.get_extra_info, ("peername", "sockname"))
        return await asyncio.to_thread(sockets.owner_of, peer, own) not in (os.geteuid(), 0)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (host := _LOOPBACK_HOST.fullmatch(request.headers.get("Host", ""))):
            return web.Response(status=403, text="This page answers only as localhost or 127.0.0.1.\n")
        if _is_from_another_site(request):
            return web.Response(status=403, text="This page takes no request from another site.\n")
        if request.path.startswith("/static/"):
            return await handler(request)
        if await is_other_user(request):
            return problem_page(403, "This page is another person's", "Run `mulligan web` for your own.")
        cookie = f"mulligan-{host[2] or 80}"
        if request.method == "GET" and is_token(request.query.get("token", "")):
            # The address loses its token, and can then be shared.
            rest = request.rel_url.without_query_params("token")
            response = web.Response(status=303, headers={"Location": "/" + str(rest).lstrip("/")})
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
            return response
        if not is_token(request.cookies.get(cookie, "")):
            return problem_page(403, "This page needs its token", _NEEDS_TOKEN)
        return await handler(request)

    return check


def _is_from_another_site(request: web.Request) -> bool:
    """Whether another site made the request, and not by a link. Another port counts as another site."""
    origin, own = request.headers.get("Origin"), f"http://{request.headers['Host']}"
    if origin or request.method not in ("GET", "HEAD"):
        return origin != own
    is_link = request.headers.get("Sec-Fetch-Dest", "document") == "document"
    return request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_link
