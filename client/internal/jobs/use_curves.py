"""Reads an attempt's use, from wherever its log is."""

import os
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from mulligan.activities.node.dirs import NodeDirs, mulligan_home
from mulligan.activities.node.logs import read_chunk
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.logs import ask_node, fetch_chunk, has_log, is_served, locate_log, node_of
from mulligan.engine.attempt.kept_use import CurrentUses, KeptUse
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LogChunk, LogRequest
from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve
from mulligan.engine.errors import InputError
from mulligan.engine.job.attempt_curve import curve_of, may_have_curve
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
    return kept_in(await fetch_chunk(jobs, request.but(of_use=True), store))


def kept_in(chunk: LogChunk | None) -> KeptUse | None:
    with suppress(ValidationError):
        return KeptUse.model_validate_json(chunk.data if chunk else b"")
    return None


async def read_current(
    jobs: JobClient, pool: str, node: str, attempts: Sequence[AttemptId]
) -> list[CurrentUse | None]:
    """Read the use of a node's running attempts, in one call. Another's job has none."""
    request = LogRequest(pool=pool, node=node, id=attempts[0], uses_of=tuple(attempts))
    chunk, local = None, NodeDirs.of(mulligan_home(), pool, node)
    if any(os.access(local.attempt(each).path, os.R_OK) for each in attempts):
        chunk = await read_chunk(local, request)
    elif await is_served(jobs, request):
        chunk = await ask_node(jobs, request)
    with suppress(ValidationError):
        if len(uses := CurrentUses.model_validate_json(chunk.data if chunk else b"").uses) == len(attempts):
            return uses
    return [None] * len(attempts)
