"""A Temporal dev server that Mulligan has not prepared."""

import asyncio
import os
import subprocess
from contextlib import contextmanager

from mulligan.worker.embedded.binary import temporal_program
from mulligan.worker.embedded.server import free_ports
from support.waiting import until


@contextmanager
def bare_server(folder, *settings):
    flags = [word for each in settings for word in ("--dynamic-config-value", each)]
    program = asyncio.run(temporal_program(print))
    # The server exits if another program takes one of its ports first.
    for _ in range(3):
        [port] = free_ports(1)
        address = f"127.0.0.1:{port}"
        with (folder / "server.log").open("w") as log:
            server = subprocess.Popen(
                [
                    program,
                    "server",
                    "start-dev",
                    "--headless",
                    "--ip",
                    "127.0.0.1",
                    "--port",
                    str(port),
                    *flags,
                ],
                stdout=log,
                stderr=log,
            )
        try:
            if _comes_up(server, program, address):
                yield address
                return
        finally:
            server.kill()
            server.wait()
    raise AssertionError((folder / "server.log").read_text())


def _comes_up(server, program, address):
    check = [program, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
    until(lambda: server.poll() is not None or subprocess.run(check, capture_output=True).returncode == 0)
    return server.poll() is None


def temporal_on_path(folder):
    """A PATH that has Temporal's CLI."""
    (folder / "bin").mkdir(exist_ok=True)
    if not (link := folder / "bin" / "temporal").exists():
        link.symlink_to(asyncio.run(temporal_program(print)))
    return f"{link.parent}{os.pathsep}{os.environ['PATH']}"
