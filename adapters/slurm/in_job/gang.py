"""The nodes of one attempt: they find each other, and each starts the tasks that `srun` asks of it.

The first node listens on one of a few ports that follow from the job's key, and the others join it there.
"""

import hmac
import ipaddress
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from mulligan.adapters.slurm.in_job.channel import Channel, Kind
from mulligan.adapters.slurm.in_job.step_folder import Member, StepFolder
from mulligan.adapters.slurm.in_job.tasks import LocalTasks
from mulligan.engine.errors import UnavailableError

# Below the ports that Linux hands out by itself.
_PORTS = range(20_000, 32_000)
_PORTS_TRIED = 4
_JOIN_SECONDS, _JOIN_INTERVAL = 300, 0.1


def key_of(gang_key: str, env: dict[str, str]) -> bytes:
    attempt = f"{env['MULLIGAN_JOB_ID']}/{env['MULLIGAN_ATTEMPT']}"
    return hmac.digest(gang_key.encode(), attempt.encode(), "sha256")


def host_name(address: str) -> str:
    """Name a node as programs can reach it: by its address, or where that is loopback by its host's name."""
    with suppress(ValueError):
        if ipaddress.ip_address("127.0.0.1" if address == "localhost" else address).is_loopback:
            return socket.gethostname()
    return address


def in_thread(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Gang:
    def __init__(self, gang_key: str) -> None:
        """Wait until all of the job's nodes know each other."""
        env = dict(os.environ)
        self.rank, count = int(env["MULLIGAN_RANK"]), int(env["MULLIGAN_REPLICAS"])
        address = env["MULLIGAN_NODE_ADDRESS"]
        self.members = [Member(host=host_name(address), address=address, port=0)]
        self.on_warning: Callable[[], object] = lambda: None
        self._key, self._listener = key_of(gang_key, env), None
        # The connections of the joining. The other nodes end when the first closes them.
        self._ties: list[Channel] = []
        self._steps: list[LocalTasks] = []
        if count > 1:
            first = int.from_bytes(hmac.digest(self._key, b"port", "sha256")[:4])
            ports = [_PORTS[(first + each * 997) % len(_PORTS)] for each in range(_PORTS_TRIED)]
            self._listener = _listen(address, [0] if self.rank else ports)
            self.members[0]["port"] = self._listener.getsockname()[1]
            if self.rank:
                self._join(env["MULLIGAN_LEADER_ADDRESS"], ports)
            else:
                self._gather(self._listener, count)

    def _gather(self, listener: socket.socket, count: int) -> None:
        joined, give_up = {0: self.members[0]}, time.monotonic() + _JOIN_SECONDS
        listener.settimeout(1)
        while len(joined) < count:
            if time.monotonic() > give_up:
                own = self.members[0]
                raise UnavailableError(
                    _unreached(own["address"], [own["port"]], f"{len(joined)} of {count} came")
                )
            with suppress(OSError):
                tie = Channel(listener.accept()[0], self._key, is_caller=False)
                _, rank, member = tie.receive()
                joined[rank] = json.loads(member)
                self._ties.append(tie)
        listener.settimeout(None)
        self.members = [joined[rank] for rank in range(count)]
        for tie in self._ties:
            tie.send(Kind.JOIN, data=json.dumps(self.members).encode())

    def _join(self, leader: str, ports: list[int]) -> None:
        give_up = time.monotonic() + _JOIN_SECONDS
        while True:
            for port in ports:
                try:
                    tie = Channel.to(leader, port, self._key)
                except OSError as error:
                    cause = error.strerror or str(error)
                    continue
                tie.send(Kind.JOIN, self.rank, json.dumps(self.members[0]).encode())
                self.members, self._ties = json.loads(tie.receive()[2]), [tie]
                return
            if time.monotonic() > give_up:
                raise UnavailableError(_unreached(leader, ports, cause))
            time.sleep(_JOIN_INTERVAL)

    def serve(self) -> None:
        if self._listener:
            in_thread(self._accept, self._listener)

    def serve_until_the_end(self) -> NoReturn:
        """Serve until the script has ended, or this node is stopped and its tasks have ended."""

        def stop(*_: object) -> None:
            for step in list(self._steps):
                step.wait()
            os._exit(128 + signal.SIGTERM)

        signal.signal(signal.SIGTERM, stop)
        self.serve()
        with suppress(OSError):
            self._ties[0].receive()
        sys.stderr.flush()
        os._exit(0)

    def warn_others(self) -> None:
        def warn(member: Member) -> None:
            with suppress(OSError):
                Channel.to(member["address"], member["port"], self._key).send(Kind.WARN)

        for member in self.members[: self.rank] + self.members[self.rank + 1 :]:
            in_thread(warn, member)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(ConnectionError):
                in_thread(self._answer, listener.accept()[0])

    def _answer(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            channel = Channel(connection, self._key, is_caller=False)
            kind, _, launch = channel.receive()
            if kind is Kind.WARN:
                self.on_warning()
            elif kind is Kind.LAUNCH:
                self._steps.append(step := LocalTasks(json.loads(launch), StepFolder(), channel.send))
                try:
                    while True:
                        step.send(*channel.receive())
                finally:
                    self._steps.remove(step)
                    step.close()


def _listen(address: str, ports: list[int]) -> socket.socket:
    """Listen on an IP address. A name may stand for loopback here and not elsewhere, so it means all."""
    interface, family = "", socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    with suppress(ValueError):
        literal = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
        interface, family = str(literal), socket.AF_INET6 if literal.version == 6 else socket.AF_INET
    is_dual = not interface and family == socket.AF_INET6
    for port in ports[:-1]:
        with suppress(OSError):
            return socket.create_server((interface, port), family=family, dualstack_ipv6=is_dual)
    return socket.create_server((interface, ports[-1]), family=family, dualstack_ipv6=is_dual)


def _unreached(address: str, ports: list[int], cause: str) -> str:
    return (
        f"the job's nodes did not meet at {address}, port {' or '.join(map(str, ports))}: {cause}. "
        "They must reach each other's `--address`, on any port."
    )
