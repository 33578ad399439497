"""The Temporal dev server, on loopback, and where the system allows it for its owner alone."""

import asyncio
import os
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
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
from mulligan.worker.embedded import private_network
from mulligan.worker.embedded.relay import LOOPBACK

RETENTION = timedelta(days=30)
_START_SECONDS = 60
_START_TRIES = 3
_GREETING_SECONDS = 5
_OPTIONS = [
    *("--ip", LOOPBACK, "--log-level", "error"),
    # Syncing each commit costs a busy machine over a tenth of its rate. `sync_database` syncs when needed.
    *("--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=normal"),
    *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
    *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
    # The default lets a timer fire up to a second late, which every short delay would pay.
    *("--dynamic-config-value", 'history.timerProcessorMaxTimeShift="100ms"'),
    # By default the one shard looks for new tasks 20 times a second, so each step of a job may wait 50 ms.
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=100"),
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
async def dev_server(program: str, files: StackFiles, meanwhile: Callable[[], None]) -> AsyncIterator[Server]:
    """Run the server beside the body. `meanwhile` is called as it starts, at each try."""
    end_orphan(files)
    files.make_private()
    # With no namespace of its own, the server may lose a port to another program as it starts.
    for _ in range(_START_TRIES):
        with _server_process(program, files) as (process, where):
            write_json(files.server, {"pid": process.pid, "born": psutil.Process(process.pid).create_time()})
            meanwhile()
            if client := await _when_ready(process, where.address):
                yield Server(client, where, process)
                return
    last_line = files.server_log.read_text(errors="replace").strip().rpartition("\n")[2][:500]
    raise UnavailableError(f"the Temporal server did not start ({last_line}). See {files.server_log}.")


@contextmanager
def _server_process(
    program: str, files: StackFiles
) -> Iterator[tuple[subprocess.Popen[bytes], StackAddress]]:
    loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
    with os.fdopen(reading, "rb") as from_relay, files.server_log.open("wb") as log:

        def start(command: list[str], *passed: int) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                umask=0o077,
                env=server_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=passed,
                # Left alone it would keep the database open, after the claim on the home had lapsed.
                preexec_fn=private_network.die_with_parent,
            )

        with os.fdopen(writing, "wb"), _listeners(files) as listeners:
            port, ui_port = (each.getsockname()[1] for each in listeners)
            command = server_command(program, files.database, port, ui_port)
            descriptors = [each.fileno() for each in listeners]
            wrapper = [sys.executable, "-P", "-m", private_network.__name__, str(writing)]
            process = start([*wrapper, ",".join(map(str, descriptors)), *command], writing, *descriptors)
        if obstacle := from_relay.readline().decode().strip():
            process.wait()
            process = start(command)
        else:
            # A server whose relay has died can be reached by nobody.
            loop.add_reader(reading, process.kill)
        try:
            yield (
                process,
                StackAddress(
                    address=f"{LOOPBACK}:{port}",
                    ui=f"http://{LOOPBACK}:{ui_port}",
                    open_because=obstacle or None,
                ),
            )
        finally:
            loop.remove_reader(reading)
            # Every commit is already in the write-ahead log, and an orderly stop takes seconds.
            process.kill()
            process.wait()
            # The relay holds the ports until it has gone too.
            from_relay.read()
            files.server.unlink(missing_ok=True)
            _checkpoint(files.database)


@contextmanager
def _listeners(files: StackFiles) -> Iterator[list[socket.socket]]:
    """Listen for the server and its UI, on the ports that they had last time if those are free."""
    with ExitStack() as sockets:
        listeners = []
        for port in read_json(files.ports) or (0, 0):
            try:
                listener = socket.create_server((LOOPBACK, port))
            except OSError:
                listener = socket.create_server((LOOPBACK, 0))
            listeners.append(sockets.enter_context(listener))
        write_json(files.ports, [each.getsockname()[1] for each in listeners])
        yield listeners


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
            sockets.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def end_orphan(files: StackFiles) -> None:
    """Kill the server that a killed stack left behind, since two must never share a database."""
    if orphan := read_json(files.server):
        with suppress(psutil.Error):
            process = psutil.Process(orphan["pid"])
            if abs(process.create_time() - orphan["born"]) < 2 and str(files.database) in process.cmdline():
                relays = process.children()
                process.kill()
                psutil.wait_procs([process, *relays], 5)


async def _when_ready(process: subprocess.Popen[bytes], address: str) -> Client | None:
    give_up = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with suppress(OSError, UnavailableError, RPCError):
            await _greeting_from(address)
            client = await connect_to({"target_host": address})
            await _keep_closed_jobs(client)
            await register_attributes(client)
            return client
        await asyncio.sleep(0.01)
    return None


async def _greeting_from(address: str) -> None:
    """Raise unless the server itself answers. Its relay takes connections before it does."""
    reader, writer = await asyncio.open_connection(LOOPBACK, address.rpartition(":")[2])
    with closing(writer):
        if not await asyncio.wait_for(reader.read(1), _GREETING_SECONDS):
            raise ConnectionResetError


async def _keep_closed_jobs(client: Client) -> None:
    service = client.workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() <= timedelta(days=1):
        request = UpdateNamespaceRequest(namespace=client.namespace)
        request.config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
        await service.update_namespace(request)
