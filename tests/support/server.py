"""A Temporal dev server that Mulligan has not prepared."""

import asyncio
import os
import socket
import subprocess
from contextlib import contextmanager

from mulligan.worker.embedded.binary import temporal_program
from support.waiting import until


@contextmanager
def bare_server(folder):
    program = asyncio.run(temporal_program(print))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"127.0.0.1:{port}"
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)],
            stdout=log,
            stderr=log,
        )
    try:
        check = [program, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
        until(lambda: subprocess.run(check, capture_output=True).returncode == 0)
        yield address
    finally:
        server.kill()
        server.wait()


def temporal_on_path(folder):
    """A PATH that has Temporal's CLI."""
    (folder / "bin").mkdir(exist_ok=True)
    if not (link := folder / "bin" / "temporal").exists():
        link.symlink_to(asyncio.run(temporal_program(print)))
    return f"{link.parent}{os.pathsep}{os.environ['PATH']}"
