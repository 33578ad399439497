"""Looks a fleet over, for `mulligan doctor`. A check is left out if one that it rests on has failed."""

import os
import time
from collections.abc import AsyncIterator
from datetime import UTC, timedelta
from importlib.metadata import version

from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    GetSystemInfoRequest,
)

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.store.store import store_error
from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import search_attributes
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import address_of, connect, missing_attributes, plain_errors
from mulligan.client.internal.pool.converter import CODEC_VARIABLE
from mulligan.client.internal.pool.key_files import KEY_VARIABLE
from mulligan.client.internal.pool.keys import key_for
from mulligan.client.internal.pool.queries import POLL_SECONDS
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.client.internal.submit.staging import is_embedded, store_of
from mulligan.engine import names
from mulligan.engine.attempt.keys import PersonKey, PoolKey
from mulligan.engine.attempt.node_queries import NodeFacts, NodeQuery
from mulligan.engine.attempt.signature import signed_query
from mulligan.engine.errors import CodecError, InputError, MulliganError, UnavailableError
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.protocol import ProtocolError
from mulligan.engine.reports import findings
from mulligan.engine.reports.findings import Finding, failure, ok, warning
from mulligan.engine.spec.settings import Settings

_CHECK_CONNECTION = (
    "Check TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and the credentials. "
    "Make a namespace with `temporal operator namespace create --namespace NAME --retention 30d`."
)


async def check_fleet(pool_name: str) -> AsyncIterator[Finding]:
    try:
        client = await connect()
    except MulliganError as error:
        yield _from_error("connection", error, _CHECK_CONNECTION)
        return
    pool, service = PoolClient(client, pool_name), client.workflow_service
    with plain_errors(client):
        server = (await service.get_system_info(GetSystemInfoRequest())).server_version
        yield ok("connection", f"Temporal {server} at {address_of(client)}, namespace {client.namespace}.")
        if is_embedded(pool) and (stack := StackFiles(mulligan_home()).running_at()):
            yield findings.of_privacy(stack.open_because)
        namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        kept = namespace.config.workflow_execution_retention_ttl.ToTimedelta()
        yield findings.of_retention(kept, client.namespace)
        yield await _check_attributes(pool)
        try:
            settings = (await pool.config()).settings
        except (CodecError, ProtocolError) as error:
            yield _from_error("connection", error, _CHECK_CONNECTION)
            return
        if client.data_converter.payload_codec:
            yield ok("codec", "This machine's reads what the pool has stored.")
        yield await _check_store(pool, settings)
        async for finding in _check_processes(pool):
            yield finding


def _from_error(check: str, error: MulliganError, fix: str) -> Finding:
    if isinstance(error, CodecError):
        check, fix = "codec", f"Give every process of the pool the same {CODEC_VARIABLE}."
    elif isinstance(error, ProtocolError):
        check, fix = "workers", findings.UPGRADE
    return failure(check, str(error), fix)


async def _check_attributes(pool: PoolClient) -> Finding:
    if not (missing := await missing_attributes(pool.client)):
        return ok("search attributes", f"All {len(search_attributes.ALL)} are there.")
    flags = " ".join(f"--name {key.name} --type {search_attributes.type_name(key)}" for key in missing)
    return failure(
        "search attributes",
        "Some are missing, so no job can be submitted.",
        "Start a control worker, which adds them. Where it may not, run "
        f"`temporal operator search-attribute create --namespace {pool.client.namespace} {flags}`.",
    )


async def _check_store(pool: PoolClient, settings: Settings) -> Finding:
    try:
        store = store_of(pool, settings)
    except InputError as unusable:
        return failure("store", f"It cannot be tried: {unusable}", "Mend that first.")
    if not store:
        if settings.shared_filesystem:
            return ok("store", "There is none, and jobs run on a shared filesystem.")
        fix = "Apply Settings with `store`, or with `sharedFilesystem: true`."
        return warning("store", "There is none, so jobs start in an empty folder and keep no files.", fix)
    if error := await store_error(store):
        return findings.of_store_error(error)
    return ok("store", f"{store.location} can be written and read from here.")


async def _check_processes(pool: PoolClient) -> AsyncIterator[Finding]:
    if not await pool.has_worker():
        start_worker = f"Start one with `mulligan worker --pool {pool.name}`."
        yield failure("workers", f"Pool {pool.name} has no control worker.", start_worker)
        return
    try:
        config = await pool.open_config()
        await pool.query(config.id, names.VERSION_QUERY, int)
        nodes, groups = await pool.nodes(), [each.status for each in await pool.groups()]
    except UnavailableError as error:
        yield _from_error("workers", error, "Read the control worker's log, and restart it.")
        return
    skew = await _own_skew(pool)
    workers = await _workers(pool, time.time() - skew)
    yield findings.of_workers(workers, version("mulligan"))
    yield findings.of_own_clock(skew)
    for finding in findings.of_states(nodes, pool.name, groups):
        yield finding
    try:
        key = found.key if (found := await key_for(pool)) else None
    except UnavailableError as error:
        yield _from_error("key", error, "Ask the pool's operator.")
        return
    except InputError as error:
        yield _from_error(
            "key", error, f"Name the pool's key in {KEY_VARIABLE}, a file that only you can read."
        )
        return
    async for finding in _check_nodes(pool, nodes, key):
        yield finding


async def _own_skew(pool: PoolClient) -> float:
    """Measure the least by which this clock differs from the server's, which stamps a workflow's start."""
    before = time.time()
    probe = await pool.client.start_workflow(
        names.CHECKUP_WORKFLOW,
        id=(name := names.node_query_id(pool.name, os.urandom(8).hex())),
        # Nothing polls it.
        task_queue=name,
        execution_timeout=timedelta(seconds=1),
    )
    after, stamp = time.time(), (await probe.describe()).start_time.timestamp()
    return min(max(stamp, before), after) - stamp


async def _workers(pool: PoolClient, server_time: float) -> dict[str, str]:
    return dict(
        names.split_worker_identity(each.identity)
        for each in await pool.workers()
        if each.last_access_time.ToDatetime(UTC).timestamp() > server_time - POLL_SECONDS
    )


async def _check_nodes(
    pool: PoolClient, nodes: list[NodeStatus], key: PoolKey | None
) -> AsyncIterator[Finding]:
    # A cluster's nodes have one agent, which answers for all.
    agents = {
        f"cluster {each.cluster}" if each.cluster else each.name: each
        for each in nodes
        if each.state != "Away"
    }
    queries = (signed_query(key, NodeQuery(pool=pool.name, node=each.name)) for each in agents.values())
    asked = await for_each(queries, lambda query: pool.ask_node(names.CHECKUP_WORKFLOW, query, NodeFacts))
    answers = dict(zip(agents, asked, strict=True))
    if silent := [name for name, facts in answers.items() if not facts]:
        yield failure(
            "nodes", f"{findings.named(silent)}: no answer.", "Read the agent's log, and restart it."
        )
    account = key.account if isinstance(key, PersonKey) else None
    answered = {name: facts for name, facts in answers.items() if facts}
    for finding in findings.of_nodes(answered, version("mulligan"), has_key=bool(key), account=account):
        yield finding
