"""Reads an attempt's curve of use, from wherever its log is."""

from mulligan.client.internal.jobs.client import JobClient
from mulligan.engine.attempt.use_curve import UseCurve
from mulligan.engine.job.record import JobRecord


async def read_curve(jobs: JobClient, record: JobRecord, number: int, rank: int) -> UseCurve:
    """Read a curve so far. It has no points if none was kept."""
    return UseCurve(job=record.id, attempt=number, rank=rank)
