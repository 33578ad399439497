"""The Temporal dev server, on loopback."""

import asyncio
import os
import socket
import sqlite3
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import search_attributes
from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.client.internal.pool.stack_files import StackAddress, StackFiles
from mulligan.engine.errors import UnavailableError

RETENTION = timedelta(days=30)
_LOOPBACK = "127.0.0.1"
_START_SECONDS = 60
_START_TRIES = 3
_OPTIONS = [
    *("--ip", _LOOPBACK, "--log-level", "error"),
    # Syncing each commit costs a busy machine over a tenth of its rate. `sync_database` syncs when needed.
    *("--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=normal"),
    *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
    *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
    # The default lets a timer fire up to a second late, which every short delay would pay.
    *("--dynamic-config-value", 'history.timerProcessorMaxTimeShift="100ms"'),
    # The dev server would read the search attributes' definitions from the database 27 times a job.
    *("--dynamic-config-value", "system.forceSearchAttributesCacheRefreshOnRead=false"),
]


@dataclass(frozen=True)
class Server:
    client: Client
    where: StackAddress
    process: subprocess.Popen[bytes]


def server_command(program: str, database: Path, port: int, ui_port: int | None) -> list[str]:
    ui = ["--ui-port", str(ui_port)] if ui_port else ["--headless"]
    return [
        program,
        "server",
        "start-dev",
        "--db-filename",
        str(database),
        "--port",
        str(port),
        *ui,
        # Added later, they would take the server 2 s to notice.
        *(
            word
            for key in search_attributes.ALL
            for word in ("--search-attribute", f"{key.name}={search_attributes.type_name(key)}")
        ),
        *_OPTIONS,
    ]


def server_environment() -> dict[str, str]:
    """Return the server's variables. At Go's default it spends much of its time collecting a small heap."""
    return {"GOGC": "400", "GOMEMLIMIT": "1GiB", **os.environ}


@asynccontextmanager
async def dev_server(program: str, files: StackFiles) -> AsyncIterator[Server]:
    end_orphan(files)
    # Another program may take a free port before the server does.
    for _ in range(_START_TRIES):
        port, ui_port = free_ports(2)
        with files.server_log.open("wb") as log:
            process = subprocess.Popen(
                server_command(program, files.database, port, ui_port),
                env=server_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            write_json(files.server, {"pid": process.pid, "born": psutil.Process(process.pid).create_time()})
            if client := await _when_ready(process, port):
                yield Server(
                    client,
                    StackAddress(address=f"{_LOOPBACK}:{port}", ui=f"http://{_LOOPBACK}:{ui_port}"),
                    process,
                )
                return
        finally:
            # Every commit is already in the write-ahead log, and an orderly stop takes seconds.
            process.kill()
            process.wait()
            files.server.unlink(missing_ok=True)
            _checkpoint(files.database)
    last_line = files.server_log.read_text(errors="replace").strip().rpartition("\n")[2][:500]
    raise UnavailableError(f"the Temporal server did not start ({last_line}). See {files.server_log}.")


def _checkpoint(database: Path) -> None:
    """Fold the write-ahead log into the database, so that a stopped stack's file is whole by itself."""
    with (
        logging_failures(f"Could not checkpoint {database}", sqlite3.Error),
        closing(sqlite3.connect(database)) as connection,
    ):
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [
            sockets.enter_context(socket.create_server((_LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def end_orphan(files: StackFiles) -> None:
    """Kill the server that a killed stack left behind, since two must never share a database."""
    if orphan := read_json(files.server):
        with suppress(psutil.Error):
            process = psutil.Process(orphan["pid"])
            if abs(process.create_time() - orphan["born"]) < 2 and str(files.database) in process.cmdline():
                process.kill()
                process.wait(5)


async def _when_ready(process: subprocess.Popen[bytes], port: int) -> Client | None:
    give_up = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with suppress(OSError, UnavailableError, RPCError):
            socket.create_connection((_LOOPBACK, port), timeout=1).close()
            client = await connect_to({"target_host": f"{_LOOPBACK}:{port}"})
            await _keep_closed_jobs(client)
            await register_attributes(client)
            return client
        await asyncio.sleep(0.03)
    return None


async def _keep_closed_jobs(client: Client) -> None:
    service = client.workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() <= timedelta(days=1):
        request = UpdateNamespaceRequest(namespace=client.namespace)
        request.config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
        await service.update_namespace(request)
