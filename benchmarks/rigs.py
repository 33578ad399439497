"""Mulligan and bare Temporal, each on a new dev server on loopback. A tuned one has the embedded settings."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import psutil
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each
from mulligan.client import Client, Job, UnavailableError
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.worker.embedded import private_network
from mulligan.worker.embedded.binary import temporal_program
from mulligan.worker.embedded.server import free_ports, server_command, server_environment

SLOTS = 64
PROGRAM = Path(sys.executable).with_name("mulligan")
TRUE = Job(["true"], memory="64Mi")


async def until(look, seconds=120, pause=0.1):
    async with asyncio.timeout(seconds):
        while True:
            with suppress(RPCError, UnavailableError):
                if found := await look():
                    return found
            await asyncio.sleep(pause)


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


def busy_seconds():
    """Of the whole machine, so that supervisors and the kernel count too."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def past_release(version, folder):
    """Install a release from git history, and return what to put on PYTHONPATH."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support import releases

    return releases.past_release(version, folder)


def plain_environment():
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("TEMPORAL_", "MULLIGAN_"))
    }


def default_server_command(program, port):
    return [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]


async def run_command(*words, env=None):
    process = await asyncio.create_subprocess_exec(
        PROGRAM, *words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, said = await process.communicate()
    assert process.returncode == 0, said


class Rig:
    def __init__(self, folder, resources):
        self.folder, self._resources, self.processes = folder, resources, {}

    def start(self, name, *command, env=None, pass_fds=()):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command, env=env, pass_fds=pass_fds, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._resources.callback(process.wait)
        self._resources.callback(process.kill)
        self.processes[name] = psutil.Process(process.pid)

    def start_driver(self, *command, env=None):
        """Start a client that cannot share our process, and return the function that has it run jobs.

        It reads a line of JSON, with a count of jobs and their options, and prints `done` when they end.
        """
        process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._resources.enter_context(process)
        self._resources.callback(process.kill)

        async def run(count, **options):
            print(json.dumps({"count": count, **options}), file=process.stdin, flush=True)
            async with asyncio.timeout(600):
                assert await asyncio.to_thread(lambda: "done\n" in process.stdout), f"{command} failed"

        return run

    def start_pools(self, pools=("default",), workers=1, nodes=1, slots=SLOTS, memory=1 << 40, release=None):
        """Start control workers and nodes on this server, and return a client's environment."""
        key = self.folder / "key"
        key.touch(0o600)
        key.write_text(os.urandom(16).hex())
        env = plain_environment() | {
            "TEMPORAL_ADDRESS": self.address,
            "MULLIGAN_HOME": str(self.folder),
            "MULLIGAN_KEY_FILE": str(key),
        }
        if release:
            env["PYTHONPATH"] = release
        for pool in pools:
            for number in range(workers):
                self.start(f"worker {pool} {number}", PROGRAM, "worker", "--pool", pool, env=env)
            for number in range(nodes):
                flags = ["--pool", pool, "--name", f"n{number}", "--cpu", str(slots), "--memory", str(memory)]
                self.start(f"node {pool} {number}", PROGRAM, "node", *flags, env=env)
        return env

    async def has_a_node(self):
        """By the node's own word, which needs no client of its release."""
        return "Ready" in (self.folder / "node default 0.log").read_text()

    def cpu_seconds(self):
        """Of each process alone, without the supervisors and commands beneath it."""
        return Counter(
            {name: sum(process.cpu_times()[:2]) for name, process in self.processes.items()}
            | {"client": time.process_time()}
        )

    async def until_quiet(self):
        """Until its processes together use under a fifth of a core."""
        used = float("inf")
        while used > 0.2:
            before = self.cpu_seconds()
            await asyncio.sleep(1)
            used = (self.cpu_seconds() - before).total()

    def server_counts(self, metric):
        """By operation."""
        counts = Counter()
        for line in build_opener(ProxyHandler({})).open(self.metrics).read().decode().splitlines():
            if line.startswith(metric + "{") and (metric != "service_requests" or '"frontend"' in line):
                counts[re.search(r'(?:operation|action_type)="(\w+)"', line)[1]] += float(line.split()[-1])
        return counts


@contextmanager
def new_rig():
    with (
        tempfile.TemporaryDirectory(prefix="mulligan-bench-", ignore_cleanup_errors=True) as folder,
        ExitStack() as resources,
    ):
        yield Rig(Path(folder), resources)


@asynccontextmanager
async def server(*, tuned=True, synchronous=None, private=False):
    with new_rig() as rig:
        folder, (port, metrics) = rig.folder, free_ports(2)
        program = await temporal_program(print)
        if tuned:
            command, env = server_command(program, folder / "temporal.db", port, None), server_environment()
        else:
            command, env = default_server_command(program, port), None
        if synchronous:
            command = [re.sub(r"^synchronous=.*", f"synchronous={synchronous}", each) for each in command]
        if private:
            reading, writing = os.pipe()
            with socket.create_server(("127.0.0.1", port)) as listener, os.fdopen(reading) as from_relay:
                passed = [writing, listener.fileno()]
                wrapper = [sys.executable, "-m", private_network.__name__, *map(str, passed)]
                rig.start("server", *wrapper, *command, env=env, pass_fds=passed)
                os.close(writing)
                assert from_relay.readline() == "\n"
        else:
            rig.start("server", *command, "--metrics-port", str(metrics), env=env)
        rig.address, rig.metrics = f"127.0.0.1:{port}", f"http://127.0.0.1:{metrics}/metrics"
        rig.temporal = await until(lambda: connect_to({"target_host": rig.address}))
        await until(lambda: asyncio.gather(register_attributes(rig.temporal)))
        yield rig


@asynccontextmanager
async def bare(*, tuned=True):
    async with server(tuned=tuned) as rig:

        async def run(count):
            handles = await for_each(
                range(count),
                lambda _: rig.temporal.start_workflow("Bare", id=str(uuid.uuid4()), task_queue="bare"),
            )
            assert await for_each(handles, lambda handle: handle.result()) == [0] * count

        rig.start("worker", sys.executable, Path(__file__).with_name("bare.py"), rig.address)
        rig.run = run
        await run(3)
        yield rig


@asynccontextmanager
async def mulligan(*, pools=("default",), workers=1, nodes=1, slots=SLOTS, memory=1 << 40, **settings):
    """With a key, limits, logs and search attributes, as the embedded stack has."""
    async with server(**settings) as rig:
        env = rig.start_pools(pools, workers, nodes, slots, memory)

        async def run(count, job=TRUE, pool=pools[0]):
            client = rig.clients[pool]
            records = await for_each(await client.submit_many([job] * count), client.wait)
            assert {record.state for record in records} == {"Succeeded"}
            return records

        with patch.dict(os.environ, env, clear=True):
            rig.env = env
            rig.clients, rig.run = {pool: Client(rig.temporal, pool=pool) for pool in pools}, run
            for pool in pools:

                async def have_joined(pool=pool):
                    return len(await PoolClient(rig.temporal, pool).nodes()) == nodes

                await until(have_joined)
                await run(3, pool=pool)
            yield rig
