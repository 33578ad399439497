"""Listens on loopback. The page's code is loaded at the first visit, so `up` does not wait for it."""

import asyncio
import errno
import secrets
import socket
from contextlib import suppress
from typing import NoReturn
from urllib.parse import quote

from mulligan.engine.errors import InputError

DEFAULT_PORT = 8244
_LOOPBACK = "127.0.0.1"


class WebServer:
    def __init__(self, pool: str, port: int | None = None, *, temporal: str | None = None) -> None:
        """Take the port, or else the usual one if it is free. `temporal` overrides the configured server."""
        self._pool, self._temporal, self._token = pool, temporal, secrets.token_urlsafe(24)
        self._listener = _listen(port)

    def url(self, job_id: str | None = None) -> str:
        """Return an address that lets its holder in."""
        path = "" if job_id is None else f"jobs/{quote(job_id, safe='')}"
        return f"http://{_LOOPBACK}:{self._listener.getsockname()[1]}/{path}?token={self._token}"

    async def serve(self) -> NoReturn:
        loop, is_visited = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener, is_visited.set)
        try:
            await is_visited.wait()
        finally:
            loop.remove_reader(self._listener)
        from mulligan.web.app import serve

        await serve(self._listener, self._pool, self._token, self._temporal)

    def close(self) -> None:
        self._listener.close()


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, DEFAULT_PORT))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        cause = "another program has it" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"--port: cannot listen on {port}: {cause}. Leave it out for a free one.") from None
