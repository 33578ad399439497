"""Runs a command's coroutine: its connection, its signals and its exit status."""

import asyncio
import gc
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from mulligan.cli.render.terminal import READER_LEFT
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect, plain_errors


def execute(
    command: Coroutine[Any, Any, int | None], *, serves: bool = False, observed: bool = False
) -> NoReturn:
    """Run a command and exit. A signal cancels it, so it may clean up. That is a server's normal end."""
    gc.freeze()
    gc.set_threshold(20_000)
    if not observed:
        Runtime.set_default(
            Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("OFF", "OFF"))))
        )
    received: list[int] = []

    async def main() -> int | None:
        task = asyncio.current_task()
        assert task

        def interrupt(number: int) -> None:
            # A terminal that closes sends SIGHUP twice, and only a person means to cut the clean-up short.
            if not (received and number == signal.SIGHUP):
                received.append(number)
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` ignores SIGHUP on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        return await command

    try:
        if observed:
            import uvloop

            sys.exit(uvloop.run(main()))
        sys.exit(asyncio.run(main()))
    except asyncio.CancelledError:
        sys.exit(0 if serves else 128 + received[0])
    except BrokenPipeError:
        # Typer would make this 1.
        sys.exit(READER_LEFT)


@asynccontextmanager
async def pool_named(name: str, *, of_any_release: bool = False) -> AsyncIterator[PoolClient]:
    client = await connect()
    with plain_errors(client):
        pool = PoolClient(client, name)
        if not of_any_release:
            await pool.check_release()
        yield pool
