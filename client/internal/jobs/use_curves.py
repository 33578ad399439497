"""Reads an attempt's use, from wherever its log is."""

import os
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from mulligan.activities.node.dirs import NodeDirs, mulligan_home
from mulligan.activities.node.logs import read_chunk
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.logs import (
    ask_node,
    fetch_chunk,
    has_log,
    is_served,
    locate_log,
    node_of,
    read_store,
)
from mulligan.engine.attempt.kept_use import CurrentUses, KeptUse
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LogChunk, LogRequest
from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.attempt_curve import curve_of, may_have_curve, running_attempt
from mulligan.engine.job.record import JobRecord


async def read_curve(jobs: JobClient, record: JobRecord, number: int, rank: int) -> UseCurve:
    """Read a curve so far. It has no points if none was kept.

    As for a log, raise `InputError` for another's job, and `UnavailableError` if its node does not answer.
    """
    kept = await read_kept(jobs, record, number, rank)
    return curve_of(record, number, rank, kept)


async def read_kept(jobs: JobClient, record: JobRecord, number: int, rank: int) -> KeptUse | None:
    if not 1 <= number <= len(record.attempts):
        raise InputError(f"job {record.id} has no attempt {number}. It has had {len(record.attempts)}.")
    node_of(attempt := record.attempts[number - 1], rank)
    if not (has_log(attempt) and may_have_curve(record, number, rank)):
        return None
    request, store = await locate_log(jobs, record, number, rank)
    request = request.but(of_use=True)
    # The store cannot have the whole curve of a running attempt, so it is not asked before the node.
    if store and attempt is running_attempt(record) and await is_served(jobs, request):
        with suppress(UnavailableError):
            return _kept_in(await fetch_chunk(jobs, request, None))
        return _kept_in(await read_store(store, request, only_whole=False))
    return _kept_in(await fetch_chunk(jobs, request, store))


async def read_stored(jobs: JobClient, record: JobRecord, number: int, rank: int) -> KeptUse | None:
    """Read the store's copy, which may lack the last minute."""
    request, store = await locate_log(jobs, record, number, rank)
    return _kept_in(await read_store(store, request.but(of_use=True), only_whole=False))


def _kept_in(chunk: LogChunk | None) -> KeptUse | None:
    with suppress(ValidationError):
        return KeptUse.model_validate_json(chunk.data if chunk else b"")
    return None


def are_here(pool: str, node: str, attempts: Sequence[AttemptId]) -> bool:
    """Whether a node's attempts can be read without a call through Temporal."""
    local = NodeDirs.of(mulligan_home(), pool, node)
    return any(os.access(local.attempt(each).path, os.R_OK) for each in attempts)


async def read_current(
    jobs: JobClient, pool: str, node: str, attempts: Sequence[AttemptId]
) -> list[CurrentUse | None]:
    """Read the use of a node's running attempts, in one call. Another's job has none."""
    request = LogRequest(pool=pool, node=node, id=attempts[0], uses_of=tuple(attempts))
    chunk = None
    if are_here(pool, node, attempts):
        chunk = await read_chunk(NodeDirs.of(mulligan_home(), pool, node), request)
    elif await is_served(jobs, request):
        chunk = await ask_node(jobs, request)
    with suppress(ValidationError):
        if len(uses := CurrentUses.model_validate_json(chunk.data if chunk else b"").uses) == len(attempts):
            return uses
    return [None] * len(attempts)
