"""Lets other machines into the embedded stack, over mutual TLS, and tells its nodes who its people are.

A certificate names the public key of a person, or the nodes' own for a holder of the shared key.
"""

import asyncio
import ipaddress
import json
import os
import re
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import psutil

from mulligan.activities.node.people import keys_in, read_list
from mulligan.activities.tasks import background, logging_failures
from mulligan.client.internal.pool.key_files import (
    STACK_NAME,
    KeyFile,
    read_key_file,
    read_shared_key,
    stack_key_file,
    write_key_file,
    write_private,
)
from mulligan.client.internal.pool.stack_files import StackAccess, StackAddress, StackEntrance, StackFiles
from mulligan.engine.attempt.keys import nodes_key_of
from mulligan.engine.errors import InputError
from mulligan.worker.embedded.relay import RelayedConnection

_USUAL_PORT = 7233
# What a node asks for in place of gRPC, to be sent the list of people.
_PEOPLE_PROTOCOL = "mulligan-people"
_REVIEW_INTERVAL = 1.0
_FETCH_SECONDS, _HANDSHAKE_SECONDS = 5.0, 10.0


class ListenAddress(NamedTuple):
    host: str | None
    port: int | None


def parse_listen(text: str) -> ListenAddress:
    found = re.fullmatch(
        r"(?a)(?:([\w.-]*[a-zA-Z.][\w.-]*|\[[0-9a-fA-F:.]+\]))?(?:(?:^|:)([0-9]{1,5}))?", text
    )
    if not found or not 0 < int(found[2] or 1) < 65536:
        raise InputError(f"--listen: found {text!r}. Write HOST, HOST:PORT or PORT, such as head.lab:7233.")
    return ListenAddress(found[1], int(found[2]) if found[2] else None)


def _context(side: ssl._SSLMethod, authority: str, certificate: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority)
    with tempfile.NamedTemporaryFile("w") as file:
        print(certificate, key, sep="", file=file, flush=True)
        context.load_cert_chain(file.name)
    return context


def host_for_others(wanted: ListenAddress) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address((wanted.host or "").strip("[]")).is_unspecified:
            return socket.gethostname()
    return wanted.host or socket.gethostname()


def _bind(
    wanted: ListenAddress, last: ListenAddress | None, usual: int = _USUAL_PORT
) -> tuple[socket.socket, str]:
    """Listen on an IP address, or for a name on all of them. Return the address that others are given."""
    host, interface = host_for_others(wanted), ""
    with suppress(ValueError):
        interface = str(ipaddress.ip_address((wanted.host or "").strip("[]")))
    if host == "localhost":
        interface = "127.0.0.1"
    is_dual = not interface and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in interface else socket.AF_INET
    # Access files name the port, so it never changes unasked.
    port = wanted.port or (last and last.port)
    for each in [port] if port else [usual, 0]:
        try:
            listener = socket.create_server((interface, each), family=family, dualstack_ipv6=is_dual)
            return listener, f"{host}:{listener.getsockname()[1]}"
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise InputError(f"--listen: cannot listen on {host}:{port or usual}: {cause}. Give another address.")


class _Door:
    def __init__(self, stack: StackFiles, operators: str, *, admits_people: bool) -> None:
        self._stack, self._operators, self._admits_people = stack, operators, admits_people
        self._people_inside: dict[asyncio.Transport, str] = {}

    def _listed_keys(self) -> set[str]:
        with logging_failures("No person is let in", OSError):
            return set().union(*keys_in(read_list(self._stack.people, os.geteuid())).values())
        return set()

    async def admits(self, transport: asyncio.Transport) -> bool:
        if not (tls := transport.get_extra_info("ssl_object")):
            return False
        [[(_, holder)]] = tls.getpeercert()["subject"]
        if tls.selected_alpn_protocol() == _PEOPLE_PROTOCOL:
            if holder == self._operators:
                transport.write(json.dumps(read_list(self._stack.people, os.geteuid())).encode() + b"\n")
            return False
        if holder != self._operators:
            if not self._admits_people or holder not in self._listed_keys():
                return False
            self._people_inside[transport] = holder
        return True

    async def keep_reviewing(self) -> NoReturn:
        """End the connections of people whose keys have been removed."""
        while True:
            await asyncio.sleep(_REVIEW_INTERVAL)
            listed = self._listed_keys() if self._people_inside else set()
            for transport, holder in list(self._people_inside.items()):
                if transport.is_closing() or holder not in listed:
                    del self._people_inside[transport]
                    transport.close()


def last_access(stack: StackFiles) -> StackAccess | None:
    """Return the stack's own access, if it has ever listened."""
    return read_key_file(stack.access).server if stack.access.exists() else None


def _addresses_of(listener: socket.socket, address: str) -> tuple[str, ...]:
    """List the address that others are given, and then those of each interface that it stands for."""
    host, port = listener.getsockname()[:2]
    interfaces = psutil.net_if_addrs().values() if ipaddress.ip_address(host).is_unspecified else ()
    own = (each.address for interface in interfaces for each in interface if each.family == socket.AF_INET)
    return address, *(f"{each}:{port}" for each in own if not each.startswith("127."))


def _bind_for_owner(stack: StackFiles) -> tuple[socket.socket, str]:
    """Listen where the last stack did if that is free, so that its pilots find this one."""
    with suppress(InputError):
        if last := stack.read_entrance():
            return _bind(ListenAddress(None, None), parse_listen(last.access.address))
    return _bind(ListenAddress(None, None), None, usual=0)


def _withdraw(stack: StackFiles, entrance: StackEntrance) -> None:
    if stack.read_entrance() == entrance:
        stack.entrance.unlink()


@asynccontextmanager
async def listening(
    stack: StackFiles, server: StackAddress, wanted: ListenAddress | None
) -> AsyncIterator[None]:
    """Let others in, and write the stack's access file. With no address, let in only its own key."""
    from mulligan.worker.embedded.certificates import Authority

    authority, key, last = Authority(stack), read_shared_key(stack_key_file(stack)), last_access(stack)
    listener, address = (
        _bind(wanted, parse_listen(last.address) if last else None) if wanted else _bind_for_owner(stack)
    )
    with listener, ExitStack() as at_end:
        door = _Door(stack, nodes_key_of(key), admits_people=bool(wanted))
        access = authority.access_for(nodes_key_of(key), address)
        if wanted:
            write_key_file(stack.access, KeyFile.of(key, access))
        entrance = StackEntrance(access=access, addresses=_addresses_of(listener, address))
        write_private(stack.entrance, entrance.model_dump_json())
        at_end.callback(_withdraw, stack, entrance)
        context = _context(ssl.PROTOCOL_TLS_SERVER, authority.certificate, *authority.for_server())
        context.set_alpn_protocols(["h2", _PEOPLE_PROTOCOL])
        accept = partial(RelayedConnection, int(server.address.rpartition(":")[2]), door.admits)
        # Connections inherit these. asyncio would leave Nagle's delay on, for a socket made like this one.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = await asyncio.get_running_loop().create_server(
            accept, sock=listener, ssl=context, ssl_handshake_timeout=_HANDSHAKE_SECONDS
        )
        with closing(serving):
            async with background(door.keep_reviewing()):
                yield


class PeopleOfStack:
    """A node's way to the stack's list of people. A call blocks, and its answer holds for a second."""

    def __init__(self, access: StackAccess) -> None:
        host, _, port = access.address.rpartition(":")
        self._address = host.strip("[]"), int(port)
        self._context = _context(
            ssl.PROTOCOL_TLS_CLIENT, access.authority, access.certificate, access.private_key
        )
        self._context.set_alpn_protocols([_PEOPLE_PROTOCOL])
        self._fetching, self._listed, self._good_until = threading.Lock(), "", 0.0

    def __call__(self) -> str:
        with self._fetching:
            if time.monotonic() >= self._good_until:
                self._listed, self._good_until = self._fetch(), time.monotonic() + _REVIEW_INTERVAL
            return self._listed

    def _fetch(self) -> str:
        with (
            socket.create_connection(self._address, _FETCH_SECONDS) as plain,
            self._context.wrap_socket(plain, server_hostname=STACK_NAME) as connection,
            connection.makefile("rb") as stream,
        ):
            try:
                return str(json.loads(stream.readline()))
            except ValueError:
                raise ConnectionError("the stack did not send its list of people") from None
