"""Runs a command's coroutine: its connection, its signals and its exit status."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

import uvloop
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from mulligan.client.internal.connection import connect, plain_errors
from mulligan.client.internal.pool import PoolClient

T = TypeVar("T")


def execute(
    command: Coroutine[Any, Any, int | None], *, serves: bool = False, observed: bool = False
) -> NoReturn:
    """A signal cancels the command, which may then clean up. For a server, that is its normal end."""
    if not observed:
        Runtime.set_default(
            Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("OFF", "OFF"))))
        )
    received: list[int] = []

    async def main() -> int | None:
        task = asyncio.current_task()
        assert task

        def interrupt(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` ignores SIGHUP on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        return await command

    try:
        sys.exit(uvloop.run(main()) if observed else asyncio.run(main()))
    except asyncio.CancelledError:
        sys.exit(0 if serves else 128 + received[0])


@asynccontextmanager
async def pool_named(name: str) -> AsyncIterator[PoolClient]:
    client = await connect()
    with plain_errors(client):
        yield PoolClient(client, name)


async def unless(alarm: Awaitable[NoReturn], work: Awaitable[T]) -> T:
    """The work's result, or the alarm's error if that comes first."""
    watching, working = asyncio.ensure_future(alarm), asyncio.ensure_future(work)
    try:
        await asyncio.wait([watching, working], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else watching.result()
    except asyncio.CancelledError:
        # The work has cleaning up to do.
        working.cancel()
        await asyncio.wait([watching, working], return_when=asyncio.FIRST_COMPLETED)
        raise
    finally:
        watching.cancel()
        working.cancel()
