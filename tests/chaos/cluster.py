"""A server, two control workers and three node agents on loopback, each of which can be hurt."""

import asyncio
import os
import signal
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil
from temporalio.service import RPCError

from mulligan.client.internal.pool.connection import connect_to, register_attributes
from mulligan.engine.errors import UnavailableError
from mulligan.worker.embedded.binary import temporal_program
from mulligan.worker.embedded.server import free_ports, server_command, server_environment
from support.program import PROGRAM, Mulligan
from support.waiting import pause_after

NODES = "abc"
CPUS = 8
# The first control worker has this group. Only the jobs that are meant for it tolerate its taint.
PILOTS = {
    "kind": "NodeGroup",
    "name": "pilot",
    "resources": {"cpu": 2, "memory": "1Gi"},
    "maxPilots": 2,
    "idleAfter": 5,
    "taints": [{"key": "pilot"}],
    "start": f"MULLIGAN_HOME=$MULLIGAN_HOME-pilots {PROGRAM} node --pilot -",
    "stop": f'MULLIGAN_HOME=$MULLIGAN_HOME-pilots {PROGRAM} down --node "$MULLIGAN_PILOT"',
}


class Cable:
    """A TCP relay. While it is cut, bytes go nowhere and neither end is told."""

    def __init__(self, target):
        self.target, self.whole, self._ends = target, asyncio.Event(), set()
        self.whole.set()

    async def plug_in(self):
        self.server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        return f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    def reset(self):
        for end in self._ends:
            end.transport.abort()

    def close(self):
        self.server.close()
        self.whole.set()
        self.reset()

    async def _relay(self, near_reader, near):
        ends = {near}
        with suppress(OSError, asyncio.CancelledError):
            await self.whole.wait()
            far_reader, far = await asyncio.open_connection("127.0.0.1", self.target)
            ends.add(far)
            self._ends |= ends
            await asyncio.gather(self._pump(near_reader, far), self._pump(far_reader, near))
        self._ends -= ends
        for end in ends:
            end.transport.abort()

    async def _pump(self, reader, writer):
        while data := await reader.read(1 << 16):
            await self.whole.wait()
            if writer.is_closing():
                break
            writer.write(data)
        writer.close()


class Component:
    """A process that is started again whenever it has ended, as systemd would do, unless it is held down."""

    def __init__(self, name, command, folder, env=None, cable=None):
        self.name, self.command, self.env, self.cable = name, command, env, cable
        self.output = folder / f"{name}.log"
        self.process, self.is_held = None, False

    def revive(self):
        if not self.is_held and (not self.process or self.process.poll() is not None):
            with self.output.open("a") as output:
                self.process = subprocess.Popen(
                    self.command,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )

    def signal(self, number):
        self.process.send_signal(number)

    async def upgrade(self, release):
        """Stops it as an operator would. It comes back as that release."""
        self.env, process = self.env | {"PYTHONPATH": release}, self.process
        process.send_signal(signal.SIGTERM)
        while process.poll() is None:
            await asyncio.sleep(0.05)

    def close(self):
        self.is_held = True
        if self.process:
            self.process.kill()
            self.process.wait()


class Cluster:
    def __init__(self, folder, nodes, release):
        self.folder, self.nodes, self.components = folder, nodes, {}
        self._release = {"PYTHONPATH": release} if release else {}
        self.key = folder / "key"
        self.key.touch(0o600)
        self.key.write_text(os.urandom(16).hex())

    def supervisors(self, node=""):
        """Those that have an attempt. A supervisor is a fork of its node's fork server, whose standard input is still a socket."""
        found, root = [], f"{self.folder}/node-{node}"
        for each in psutil.process_iter(["cmdline"]):
            if (
                any(word.startswith(root) for word in each.info["cmdline"] or ())
                and "mulligan.worker.supervisor" in each.info["cmdline"]
            ):
                with suppress(OSError):
                    files = {fd.name: fd.readlink() for fd in Path(f"/proc/{each.pid}/fd").iterdir()}
                    if files.get("0") == Path(os.devnull) and "alive" in {
                        file.name for file in files.values()
                    }:
                        found.append(each)
        return found

    def pilots(self):
        """The processes of each pilot, by its name: its agent first, and then all that it has started."""
        found, home = {}, f"{self.folder}/worker-1/home-pilots"
        for each in psutil.process_iter(["cmdline"]):
            with suppress(psutil.Error):
                if "--pilot" in (each.info["cmdline"] or ()) and each.environ().get("MULLIGAN_HOME") == home:
                    found[each.environ()["MULLIGAN_PILOT"]] = [each, *each.children(recursive=True)]
        return found

    async def _add(self, name, port, resources, *arguments):
        cable = Cable(port)
        address = await cable.plug_in()
        resources.callback(cable.close)
        env = Mulligan(
            self.folder / name, TEMPORAL_ADDRESS=address, MULLIGAN_KEY_FILE=str(self.key), **self._release
        ).env
        self.components[name] = Component(name, [PROGRAM, *arguments], self.folder, env, cable)

    async def _keep_alive(self):
        while True:
            for component in self.components.values():
                component.revive()
            await asyncio.sleep(0.2)

    def _close(self):
        for component in self.components.values():
            component.close()
        for supervisor in (
            *self.supervisors(),
            *(each for pilot in self.pilots().values() for each in pilot),
        ):
            with suppress(psutil.Error):
                supervisor.send_signal(signal.SIGTERM)


@asynccontextmanager
async def cluster_in(folder, nodes=NODES, workers=2, release=None, *, has_pilots=False):
    cluster, [port] = Cluster(folder, nodes, release), free_ports(1)
    command = server_command(await temporal_program(print), folder / "temporal.db", port, None)
    cluster.components["server"] = Component("server", command, folder, server_environment())
    async with AsyncExitStack() as resources:
        resources.callback(cluster._close)
        resources.callback(asyncio.create_task(cluster._keep_alive()).cancel)
        cluster.address = f"127.0.0.1:{port}"
        cluster.temporal = await patiently(lambda: connect_to({"target_host": cluster.address}))
        await patiently(lambda: register_attributes(cluster.temporal))
        for number in range(1, workers + 1):
            groups = ["-f", Mulligan(folder).file(PILOTS)] if has_pilots and number == 1 else []
            await cluster._add(f"worker-{number}", port, resources, "worker", *groups)
        for node in nodes:
            await cluster._add(
                f"node-{node}", port, resources, "node", "--name", node, "--cpu", str(CPUS), "--memory", "4Gi"
            )
        yield cluster


async def patiently(call, holds=lambda _: True, seconds=180):
    """Calls until there is an answer that holds, and fails if there is none in time."""
    answer = await best_answer(call, holds, seconds)
    assert holds(answer), f"gave up at {answer!r}"
    return answer


async def best_answer(call, holds, seconds=180):
    """Calls until there is an answer that holds. When the time is up, any answer will do."""
    clock = asyncio.get_running_loop().time
    began = clock()
    while True:
        is_late = (looked := clock()) > began + seconds
        try:
            if holds(answer := await call()) or is_late:
                return answer
        except (RPCError, UnavailableError):
            if is_late:
                raise
        await asyncio.sleep(max(0.3, pause_after(clock() - looked, clock() - began)))
