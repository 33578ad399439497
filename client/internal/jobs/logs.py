"""Reads an attempt's log: from disk if its node is this machine, else from the store or through Temporal."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from mulligan.activities.node.dirs import NodeDirs, mulligan_home, pilots_folder
from mulligan.activities.node.logs import LOG_CHUNK_BYTES, read_chunk, read_stored_log
from mulligan.activities.store.store import Store
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.keys import key_for
from mulligan.engine import names
from mulligan.engine.attempt.keys import secret_with_nodes
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LONGEST_WAIT, LogChunk, LogRequest
from mulligan.engine.attempt.sealing import opened_chunk
from mulligan.engine.attempt.signature import signed_query
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.retry.failure import Ending

_LOCAL_WAIT = 1.0
_OTHER_NODES_ASKED = 3


class Output(NamedTuple):
    data: bytes
    is_stderr: bool


def node_of(attempt: Attempt, rank: int) -> str:
    nodes = [replica.node for replica in attempt.replicas] if attempt.replicas else [attempt.node]
    if not 0 <= rank < len(nodes):
        raise InputError(
            f"attempt {attempt.number} has no rank {rank}. Its ranks run from 0 to {len(nodes) - 1}."
        )
    return nodes[rank]


def has_log(attempt: Attempt) -> bool:
    return attempt.subcategory not in (Ending.RETURNED, Ending.REFUSED)


async def read_log(
    jobs: JobClient, record: JobRecord, number: int, rank: int, *, follow: bool, last_bytes: int | None = None
) -> AsyncIterator[Output]:
    if not 1 <= number <= len(record.attempts):
        raise InputError(f"job {record.id} has no attempt {number}. It has had {len(record.attempts)}.")
    if not has_log(record.attempts[number - 1]):
        return
    request, store = await locate_log(jobs, record, number, rank)
    async for chunk in read_chunks(jobs, record, request.but(last_bytes=last_bytes), store, follow=follow):
        for output in outputs_in(chunk):
            yield output


async def locate_log(
    jobs: JobClient, record: JobRecord, number: int, rank: int
) -> tuple[LogRequest, Store | None]:
    """Return the request for the start of a log, and the store that may have a copy."""
    request = LogRequest(
        pool=(await jobs.pool_of(record.id)).name,
        node=node_of(record.attempts[number - 1], rank),
        id=AttemptId(job=record.id, submitted_at=record.submitted_at, number=number, rank=rank),
    )
    return request, await store_of(jobs, record, request.pool)


def outputs_in(chunk: LogChunk) -> Iterator[Output]:
    for turn, (start, end) in enumerate(pairwise([0, *chunk.switches, len(chunk.data)])):
        if end > start:
            yield Output(chunk.data[start:end], is_stderr=turn % 2 == 1)


async def read_chunks(
    jobs: JobClient, record: JobRecord, request: LogRequest, store: Store | None, *, follow: bool
) -> AsyncIterator[LogChunk]:
    while True:
        # An index that is leaving its pack may for a moment be shown with no attempt.
        has_ended = any(each.finished_at for each in record.attempts if each.number == request.id.number)
        more_may_come = follow and not has_ended and not record.state.is_final
        try:
            chunk = await fetch_chunk(jobs, request.but(wait=LONGEST_WAIT if more_may_come else 0), store)
        except UnavailableError:
            if not more_may_come:
                raise
            chunk = LogChunk(found=False, data=b"", switches=[])
        yield chunk
        request = request.but(offset=request.offset + (length := chunk.skipped + len(chunk.data)))
        # A job that prints more often than we ask would never leave an empty chunk.
        if request.offset == chunk.sealed_size or (not more_may_come and length < LOG_CHUNK_BYTES):
            return
        if not chunk.data:
            await asyncio.sleep(0.05)
            latest = await jobs.record(record.id)
            assert isinstance(latest, JobRecord)
            record = latest


async def store_of(jobs: JobClient, record: JobRecord, pool: str) -> Store | None:
    """Find a job's store. An index that is in a pack has no workflow, and its array has the same spec."""
    client = jobs.pool.client
    if not (found := await rpc.describe(client, record.id)) and record.index is not None:
        found = await rpc.describe(client, record.id.rpartition(".")[0])
    if not found:
        return None
    location = (await envelope_of(client, found.id)).spec.store
    return Store(location, client.namespace, pool) if location else None


async def read_store(store: Store | None, request: LogRequest, *, only_whole: bool) -> LogChunk | None:
    """Read a log from the store, if possible. A reader without access may still hear from the node."""
    with logging_failures("Could not read the log from the store", MulliganError, level=logging.INFO):
        if store:
            return await store.run(partial(read_stored_log, store, request, only_whole=only_whole))
    return None


async def ask_node(jobs: JobClient, request: LogRequest) -> LogChunk | None:
    """Send a signed request through Temporal, and open the answer. Return None if there is none."""
    key = found.key if (found := await key_for(PoolClient(jobs.pool.client, request.pool))) else None
    if not (chunk := await jobs.pool.ask_node(names.LOG_WORKFLOW, signed_query(key, request), LogChunk)):
        return None
    if not (opened := opened_chunk(chunk, secret_with_nodes(key) if key else None)):
        raise UnavailableError(
            f"the log that came from node {request.node} was changed on its way. Try again."
        )
    return opened


def dirs_of_pilots(pool: str) -> NodeDirs:
    """Return where this home's pilots keep their logs."""
    return NodeDirs(pilots_folder(mulligan_home(), pool))


async def is_served(jobs: JobClient, request: LogRequest) -> bool:
    return await rpc.is_open(jobs.pool.client, names.node_id(request.pool, request.node))


async def _left_by_pilot(jobs: JobClient, request: LogRequest) -> LogChunk | None:
    """Read a pilot's log from the shared home, once it is whole. A network disk may show gaps before."""
    dirs = dirs_of_pilots(request.pool)
    if not os.access(dirs.log(request.id), os.R_OK):
        return None
    chunk = await read_chunk(dirs, request.but(wait=0))
    if chunk.sealed_size is None:
        if await is_served(jobs, request):
            return None
        chunk = await read_chunk(dirs, request.but(wait=min(request.wait, _LOCAL_WAIT)))
    return chunk


async def fetch_chunk(jobs: JobClient, request: LogRequest, store: Store | None) -> LogChunk:
    local = NodeDirs.of(mulligan_home(), request.pool, request.node)
    if os.access(local.root, os.R_OK):
        is_here = (local.log(request.id) / "log").exists()
        chunk = await read_chunk(
            local, request if is_here else request.but(wait=min(request.wait, _LOCAL_WAIT))
        )
        if chunk.found:
            return chunk
    if left := await _left_by_pilot(jobs, request):
        return left
    if whole := await read_store(store, request, only_whole=True):
        return whole
    # A curve only adorns an answer, so it waits for no node that is known to be away.
    is_away = request.of_use and not await is_served(jobs, request)
    remote = None if is_away else await ask_node(jobs, request)
    if remote and (remote.found or not store):
        return remote
    if so_far := await read_store(store, request, only_whole=False) or remote:
        return so_far
    # With a shared folder any node has the log, and a cluster's nodes all have one agent.
    others = [node for node in await jobs.pool.nodes() if node.state != "Away" and node.name != request.node]
    one_per_cluster = {node.cluster: node.name for node in others if node.cluster}
    machines = [node.name for node in others if not node.cluster]
    for node in (*one_per_cluster.values(), *machines[:_OTHER_NODES_ASKED]):
        if (remote := await ask_node(jobs, request.but(node=node, wait=0))) and remote.found:
            return remote
    raise UnavailableError(f"node {request.node} has the log, and does not answer. Start its agent again.")
