"""Finds the Temporal server and connects to it."""

import asyncio
import os
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, Interceptor
from temporalio.common import SearchAttributeKey
from temporalio.envconfig import ClientConfigProfile, ClientConnectConfig
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode, TLSConfig

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.temporal import search_attributes
from mulligan.client.internal.pool.converter import converter_with_codec
from mulligan.client.internal.pool.key_files import (
    ACCESS_VARIABLE,
    STACK_NAME,
    file_named_in,
    fleet_key_file,
    read_key_file,
)
from mulligan.client.internal.pool.stack_files import StackAccess, StackFiles
from mulligan.engine.errors import InputError, UnavailableError, is_text
from mulligan.engine.words import printable

CONNECT_SECONDS = 5.0
_KNOCK_SECONDS = 3.0
_REGISTER_SECONDS = 60.0


@cache
def _first_process() -> int:
    return os.getpid()


def refuse_fork() -> None:
    """Raise in a fork of a process that has called this.

    A fork loses the threads of Temporal's SDK, which then hangs or crashes, even if made anew.
    """
    if _first_process() != os.getpid():
        raise InputError(
            "a forked process cannot use Mulligan once its parent has. "
            'Start it with multiprocessing.get_context("spawn"), or fork before the parent connects.'
        )


def configured_server() -> ClientConnectConfig | None:
    """Return the server of the named access file, else of Temporal's own settings, else of the user's key."""
    if named := file_named_in(ACCESS_VARIABLE):
        if not (access := read_key_file(named).server):
            raise InputError(
                f"{named} is no access file: it names no server. `mulligan up --listen` writes one."
            )
        return _with_access(access)
    if config := _temporal_settings():
        return config
    access = read_key_file(file).server if (file := fleet_key_file()) else None
    return _with_access(access) if access else None


def _with_access(access: StackAccess) -> ClientConnectConfig:
    tls = TLSConfig(
        server_root_ca_cert=access.authority.encode(),
        domain=STACK_NAME,
        client_cert=access.certificate.encode(),
        client_private_key=access.private_key.encode(),
    )
    return {"target_host": access.address, "tls": tls}


def _temporal_settings() -> ClientConnectConfig | None:
    """Read the server from TEMPORAL_ADDRESS and its kin, or a profile, as any Temporal tool does."""
    # Left to read the environment itself, Temporal's SDK panics at any variable that is not UTF-8.
    variables = {name: value for name, value in os.environ.items() if is_text(name + value)}
    for name in os.environ.keys() - variables.keys():
        if name.startswith("TEMPORAL_"):
            raise InputError(f"the variable {printable(name)} is not UTF-8 text. Set it again.")
    try:
        config = ClientConfigProfile.load(override_env_vars=variables).to_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise InputError(f"cannot read Temporal's connection settings: {error}") from None
    return config if "target_host" in config else None


async def connect() -> Client:
    if config := configured_server():
        client = await connect_to(config)
        with plain_errors(client):
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
        return client
    files = StackFiles(mulligan_home())
    if host := files.other_host():
        return await connect_to(await asyncio.to_thread(_stack_on, host, files))
    if stack := files.running_at():
        return await connect_to({"target_host": stack.address})
    raise UnavailableError(
        f"no Temporal server is configured, and no embedded stack runs in {mulligan_home()}. "
        "Start one with `mulligan up`, or set TEMPORAL_ADDRESS."
    )


def _stack_on(host: str, files: StackFiles) -> ClientConnectConfig:
    if not (entrance := files.read_entrance()):
        raise UnavailableError(
            f"the stack of {files.home} runs on {host}, and lets no other machine in. "
            "Run this there, or start it with --listen."
        )
    if not (address := first_that_answers(entrance.addresses)):
        raise UnavailableError(
            f"the stack of {files.home} on {host} does not answer at {entrance.access.address}. "
            "If it has died, another can start here within a minute."
        )
    return _with_access(entrance.access.but(address=address))


def first_that_answers(addresses: Iterable[str]) -> str | None:
    """Choose among a machine's addresses. On a cluster its name may lead to a network that others lack."""
    for address in addresses:
        host, _, port = address.rpartition(":")
        with (
            suppress(OSError, ValueError),
            socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS),
        ):
            return address
    return None


async def connect_to(config: ClientConnectConfig) -> Client:
    is_local = config["target_host"].startswith(("127.", "localhost:", "[::1]:"))
    compression = GrpcCompression.NONE if is_local else GrpcCompression.GZIP
    converter = converter_with_codec()
    refuse_fork()
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=converter, grpc_compression=compression)
    except (RuntimeError, ValueError, TimeoutError) as error:
        said = "connection refused" if "ConnectionRefused" in str(error) else str(error) or "no answer"
        has_access = _is_for_a_stack(config.get("tls"))
        if has_access and "get_system_info" in said:
            said = "it closed the connection"
        fix = (
            "Check that `mulligan up --listen` runs there, and that its operator has not removed your key."
            if has_access
            else "Check that it runs, and check TEMPORAL_ADDRESS."
        )
        raise UnavailableError(f"cannot reach Temporal at {config['target_host']}: {said}. {fix}") from None


def _is_for_a_stack(tls: object) -> bool:
    return isinstance(tls, TLSConfig) and tls.domain == STACK_NAME


def has_joined_a_stack(client: Client) -> bool:
    """Whether the client has come in with an access file."""
    return _is_for_a_stack(client.service_client.config.tls)


def is_on_this_machine(client: Client) -> bool:
    host = address_of(client).rpartition(":")[0].strip("[]")
    with suppress(OSError):
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            # Only an address of our own can be bound.
            probe.bind(address)
            return True
    return False


def with_our_converter(theirs: Client, *interceptors: Interceptor) -> Client:
    """Share a team's connection. Their codec stays behind, since the pool may not have it."""
    refuse_fork()
    return Client(
        theirs.service_client,
        namespace=theirs.namespace,
        data_converter=converter_with_codec(),
        interceptors=interceptors,
    )


def address_of(client: Client) -> str:
    return client.service_client.config.target_host


@contextmanager
def plain_errors(client: Client) -> Iterator[None]:
    refuse_fork()
    try:
        yield
    except RPCError as error:
        raise UnavailableError(
            f"Temporal at {address_of(client)} answered: {error.message or error.status.name}"
        ) from None
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:200]!r} is not UTF-8 text, as every id and name is.") from None


async def register_attributes(client: Client) -> None:
    if not (missing := await missing_attributes(client)):
        return
    await add_attributes(client, missing)
    give_up = time.monotonic() + _REGISTER_SECONDS
    while not await _has_attributes(client, missing):
        if time.monotonic() > give_up:
            raise UnavailableError(
                f"Temporal at {address_of(client)} does not accept Mulligan's search attributes."
            )
        await asyncio.sleep(0.2)


async def missing_attributes(client: Client) -> list[SearchAttributeKey[Any]]:
    """Find them by trying, since a namespace's users may not be allowed to list its attributes."""
    if await _has_attributes(client, search_attributes.ALL):
        return []
    return [key for key in search_attributes.ALL if not await _has_attributes(client, [key])]


async def _has_attributes(client: Client, keys: Sequence[SearchAttributeKey[Any]]) -> bool:
    try:
        await client.count_workflows(
            " AND ".join(f"{key.name} IS NULL" for key in keys) + " AND WorkflowId = '-'"
        )
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            return False
        raise
    return True


async def add_attributes(
    client: Client, keys: Sequence[SearchAttributeKey[Any]] = search_attributes.ALL
) -> None:
    kinds = {key.name: IndexedValueType.ValueType(key.indexed_value_type) for key in keys}
    try:
        await client.operator_service.add_search_attributes(
            AddSearchAttributesRequest(namespace=client.namespace, search_attributes=kinds)
        )
    except RPCError as error:
        if error.status != RPCStatusCode.ALREADY_EXISTS:
            wanted = ", ".join(f"{key.name} ({search_attributes.type_name(key)})" for key in keys)
            raise UnavailableError(
                f"cannot add search attributes to namespace {client.namespace} at {address_of(client)}: "
                f"{error.message}. Have its administrator add {wanted}."
            ) from None
