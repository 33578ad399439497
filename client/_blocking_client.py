"""The blocking twin of the client. Its public names are permanent."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from functools import cache
from typing import Self, TypeVar

from temporalio.client import Client as TemporalClient

from mulligan.client._async_client import Client
from mulligan.client.internal.yaml_files import Source
from mulligan.engine.documents.python_job import Job, Time
from mulligan.engine.job.events import Event
from mulligan.engine.job.record import Record

T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """In a thread of its own, since a notebook's thread already runs one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mulligan", daemon=True).start()
    return loop


def _block(call: Awaitable[T]) -> T:
    async def awaited() -> T:
        return await call

    running = asyncio.run_coroutine_threadsafe(awaited(), _loop())
    try:
        return running.result()
    finally:
        running.cancel()


def _each(items: AsyncIterator[T]) -> Iterator[T]:
    while (item := _block(anext(items, None))) is not None:
        yield item


class BlockingClient:
    """`Client` for scripts and notebooks, method for method. Ctrl-C ends a wait, and not the job."""

    def __init__(self, temporal: TemporalClient, *, pool: str | None = None) -> None:
        self._client = Client(temporal, pool=pool)

    @classmethod
    def connect(cls, *, pool: str | None = None) -> Self:
        """To the Temporal server that is configured, else to the running embedded stack."""
        return cls(_block(Client.connect(pool=pool)).temporal, pool=pool)

    def apply(self, *sources: Source) -> None:
        """Applies settings, queues, policies and categories, from files or mappings: all, or none."""
        _block(self._client.apply(*sources))

    def submit(self, job: Job) -> str:
        """Returns the job's id, once the job is durable."""
        return _block(self._client.submit(job))

    def submit_many(self, jobs: Iterable[Job]) -> list[str]:
        """They form one job set, and may name each other in `after`."""
        return _block(self._client.submit_many(list(jobs)))

    def submit_file(self, path: str | os.PathLike[str]) -> list[str]:
        """Submits the jobs in a file."""
        return _block(self._client.submit_file(path))

    def run(self, job: Job) -> Record:
        """Submits and waits. Raises `JobFailedError` unless the job succeeds."""
        return _block(self._client.run(job))

    def get(self, job_id: str) -> Record:
        """The job or array as it is now."""
        return _block(self._client.get(job_id))

    def wait(self, job_id: str, *, timeout: Time | None = None) -> Record:
        """Returns the final record, whatever its state."""
        return _block(self._client.wait(job_id, timeout=timeout))

    def events(self, job_id: str) -> Iterator[Event]:
        """All that has happened to the job, then what happens, until it ends."""
        return _each(self._client.events(job_id))

    def logs(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> str:
        """Both streams of an attempt so far, by default the latest's."""
        return _block(self._client.logs(job_id, attempt=attempt, rank=rank))

    def follow_logs(self, job_id: str, *, rank: int = 0) -> Iterator[str]:
        """The output of every attempt as it is written, until the job ends."""
        return _each(self._client.follow_logs(job_id, rank=rank))

    def cancel(self, job_id: str) -> bool:
        """Asks a job or array to stop, or deletes a schedule. False if the job had already ended."""
        return _block(self._client.cancel(job_id))

    def reprioritize(self, job_id: str, priority: float) -> bool:
        """Lower runs first. False if the job had already ended."""
        return _block(self._client.reprioritize(job_id, priority))
