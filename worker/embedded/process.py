"""The embedded stack's process, from the start of its server to its end."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path

import uvloop

from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.tasks import background, logging_failures
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.errors import InputError, MulliganError
from mulligan.engine.model import build_models
from mulligan.engine.protocol import PROTOCOL
from mulligan.worker.embedded.home_claim import HomeClaim
from mulligan.worker.embedded.server import dev_server
from mulligan.worker.embedded.stack_client import (
    AdmissionReply,
    clients_of,
)
from mulligan.worker.embedded.trust import establish_trust
from mulligan.worker.telemetry import TelemetryOptions, start_telemetry

_SYNC_INTERVAL = 1.0

log = logging.getLogger("mulligan.stack")


def main(home: str, program: str, telemetry: str) -> None:
    with suppress(asyncio.CancelledError):
        uvloop.run(_run(StackFiles(Path(home)), program, TelemetryOptions.model_validate_json(telemetry)))


def _load() -> None:
    """Load the workers. This takes longer than the server's start, so it is done meanwhile."""
    # A control worker lowers it again.
    gc.set_threshold(500_000)
    import_module("mulligan.worker.embedded.stack")
    build_models()


async def _keep_syncing(files: StackFiles) -> None:
    """Bound what a power cut takes of the commits that no client syncs, such as a job's end."""
    while True:
        await asyncio.sleep(_SYNC_INTERVAL)
        with logging_failures(f"Could not sync {files.database}", OSError):
            await asyncio.to_thread(files.sync_database)


async def _run(files: StackFiles, program: str, telemetry: TelemetryOptions) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    claim = HomeClaim(files)
    keeping = asyncio.create_task(claim.keep())
    try:
        start_telemetry(telemetry)
        claim.check()
        started_at = time.time()
        async with dev_server(program, files, _load) as server, AsyncExitStack() as resources:
            from mulligan.worker.embedded.stack import Stack

            trust = await establish_trust(server.client, files, started_at)
            write_json(
                files.address, server.where.but(metrics=telemetry.metrics, protocol=PROTOCOL).model_dump()
            )
            await resources.enter_async_context(background(_keep_syncing(files)))
            await Stack(files, server, trust, resources).serve()
    except MulliganError as error:
        log.error("%s", error)
        for client in clients_of(files):
            write_json(
                client.reply,
                AdmissionReply(
                    state="refused" if isinstance(error, InputError) else "failed", message=str(error)
                ).model_dump(),
            )
    finally:
        files.address.unlink(missing_ok=True)
        keeping.cancel()
        claim.give_up()
