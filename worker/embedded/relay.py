"""Passes the bytes of admitted connections to a port on loopback, and its answers back."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

LOOPBACK = "127.0.0.1"

Admits = Callable[[asyncio.Transport], Awaitable[bool]]


class _End(asyncio.Protocol):
    """One of a relayed connection's two sockets. It reads only as fast as the other one writes."""

    transport: asyncio.Transport
    other: "_End | None" = None
    _has_read_all = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.write(data)

    def eof_received(self) -> bool:
        """Pass the end on, and stay open for the answer unless that has ended too."""
        self._has_read_all = True
        if not self.other or self.other._has_read_all or self.other.transport.is_closing():
            return False
        if not (self.transport.can_write_eof() and self.other.transport.can_write_eof()):
            return False
        self.other.transport.write_eof()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if self.other:
            self.other.transport.close()

    def pause_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other and not self.other.transport.is_closing():
            self.other.transport.resume_reading()


class RelayedConnection(_End):
    """A connection that came in. Nothing of it reaches `port` before `admits` has said so."""

    def __init__(self, port: int, admits: Admits) -> None:
        self._port, self._admits = port, admits
        self._early = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._joining = asyncio.create_task(self._join())

    def data_received(self, data: bytes) -> None:
        if self.other:
            super().data_received(data)
        else:
            self._early += data
            self.transport.pause_reading()

    async def _join(self) -> None:
        inner = _End()
        inner.other = self
        try:
            if await self._admits(self.transport):
                await asyncio.get_running_loop().create_connection(lambda: inner, LOOPBACK, self._port)
                self.other = inner
        except OSError:
            pass
        if not self.other:
            self.transport.close()
        elif self.transport.is_closing():
            inner.transport.close()
        else:
            self.transport.resume_reading()
            self.data_received(bytes(self._early))
            self._early.clear()
