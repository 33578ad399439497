"""The blocking twin of the client. Its public names are permanent."""

import os
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Self, TypeVar

from temporalio.client import Client as TemporalClient

from mulligan.client._async_client import Client
from mulligan.client.internal.blocking import block
from mulligan.client.internal.files.yaml_files import Source
from mulligan.client.internal.jobs.selection import Listing
from mulligan.client.internal.views.overview import TopView
from mulligan.client.internal.views.sweeps import Sweep
from mulligan.engine.attempt.use_curve import UseCurve
from mulligan.engine.documents.python_job import Job, Time
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.pilots.status import GroupStatus
from mulligan.engine.pool.layout import PoolLayout
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.reports.accounts import UsageGrouping, UsageReport
from mulligan.engine.reports.events import Event
from mulligan.engine.reports.spec_details import JobDetails
from mulligan.engine.reports.why import Explanation

T = TypeVar("T")


def _each(items: AsyncIterator[T]) -> Iterator[T]:
    while (item := block(anext(items, None))) is not None:
        yield item


class BlockingClient:
    """`Client` for scripts and notebooks, method for method. Ctrl-C ends a wait, and not the job."""

    def __init__(
        self, temporal: TemporalClient, *, pool: str | None = None, list_rate: int | None = None
    ) -> None:
        self._client = Client(temporal, pool=pool, list_rate=list_rate)

    @classmethod
    def connect(
        cls, *, pool: str | None = None, address: str | None = None, list_rate: int | None = None
    ) -> Self:
        """Connect to `address`, else to the server that is configured, else to the embedded stack."""
        return cls(block(Client.connect(pool=pool, address=address)).temporal, pool=pool, list_rate=list_rate)

    @property
    def temporal(self) -> TemporalClient:
        """The Temporal client, which a `Client` can share."""
        return self._client.temporal

    def ui_url(self, job_id: str | None = None) -> str:
        """Return the address of Temporal's UI, or of a job in it."""
        return block(self._client.ui_url(job_id))

    def apply(self, *sources: Source) -> None:
        """Apply settings, queues, policies and categories, from files or mappings: all, or none."""
        block(self._client.apply(*sources))

    def submit(self, job: Job) -> str:
        """Submit a job, and return its id once the job is durable."""
        return block(self._client.submit(job))

    def submit_many(
        self, jobs: Iterable[Job], *, max_failures: int | None = None, schedule: str | None = None
    ) -> list[str]:
        """Submit jobs as one job set. They may name each other in `after`."""
        return block(self._client.submit_many(list(jobs), max_failures=max_failures, schedule=schedule))

    def submit_file(self, path: str | os.PathLike[str]) -> list[str]:
        """Submit the jobs in a file."""
        return block(self._client.submit_file(path))

    def run(self, job: Job) -> Record:
        """Submit a job and wait. Raise `JobFailedError` unless the job succeeds."""
        return block(self._client.run(job))

    def get(self, job_id: str) -> Record:
        """Return the record of a job or an array as it is now."""
        return block(self._client.get(job_id))

    def wait(self, job_id: str, *, timeout: Time | None = None) -> Record:
        """Wait for a job, and return its final record, whatever its state."""
        return block(self._client.wait(job_id, timeout=timeout))

    def wait_many(self, job_ids: Iterable[str], *, timeout: Time | None = None) -> list[Record]:
        """Wait for jobs, and return their final records in the order of the ids."""
        ids = job_ids if isinstance(job_ids, str) else list(job_ids)
        return block(self._client.wait_many(ids, timeout=timeout))

    def results(self, job_id: str) -> list[JobRecord]:
        """Return the records of an array's jobs as they are now, in index order."""
        return block(self._client.results(job_id))

    def sweep(
        self,
        job_id: str | None = None,
        *,
        job_set_id: str | None = None,
        earlier: Sweep | None = None,
        limit: int | None = None,
    ) -> Sweep:
        """Read the jobs of an array or a set, or only `limit` of them. Given `earlier`, read what changed."""
        return block(self._client.sweep(job_id, job_set_id=job_set_id, earlier=earlier, limit=limit))

    def output_sizes(self, job_id: str) -> dict[str, int]:
        """Return the path and size of each file among a job's outputs."""
        return block(self._client.output_sizes(job_id))

    def read_output(self, job_id: str, path: str) -> Iterator[bytes]:
        """Yield one file of a job's outputs, in pieces."""
        return _each(self._client.read_output(job_id, path))

    def fetch(self, job_id: str, to: str | os.PathLike[str]) -> list[Path]:
        """Write a job's outputs into the folder, and return the files."""
        return block(self._client.fetch(job_id, to))

    def list_jobs(
        self,
        *,
        queue: str | None = None,
        job_set_id: str | None = None,
        name: str | None = None,
        state: State | str | None = None,
        limit: int | None = None,
        unfinished: bool = False,
        brief: bool = False,
        since: Time | datetime | None = None,
        user: str | None = None,
        waiting: bool = False,
        whole_arrays: bool = False,
    ) -> list[Listing]:
        """List jobs: the unfinished first, then the latest."""
        return block(
            self._client.list_jobs(
                queue=queue,
                job_set_id=job_set_id,
                name=name,
                state=state,
                limit=limit,
                unfinished=unfinished,
                brief=brief,
                since=since,
                user=user,
                waiting=waiting,
                whole_arrays=whole_arrays,
            )
        )

    def layout(self) -> PoolLayout:
        """Return the pool's queues and nodes."""
        return block(self._client.layout())

    def why(self, job_id: str) -> Explanation:
        """Say why a job waits."""
        return block(self._client.why(job_id))

    def show(self, job_id: str, *, with_use: bool = True) -> JobDetails:
        """Return a job's record with what it runs."""
        return block(self._client.show(job_id, with_use=with_use))

    def top(self) -> TopView:
        """Return the queues, the nodes and the latest retry decisions."""
        return block(self._client.top())

    def nodes(self) -> list[NodeStatus]:
        """List the nodes and what is in use on them."""
        return block(self._client.nodes())

    def groups(self) -> list[GroupStatus]:
        """List the groups and their pilots."""
        return block(self._client.groups())

    def curve(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> UseCurve:
        """Return what an attempt has used over time, by default the latest."""
        return block(self._client.curve(job_id, attempt=attempt, rank=rank))

    def usage(self, *, since: Time | datetime = "7d", by: UsageGrouping = "queue") -> UsageReport:
        """Add up what jobs held and used since a moment, or in the last while."""
        return block(self._client.usage(since=since, by=by))

    def events(self, job_id: str) -> Iterator[Event]:
        """Yield all that has happened to the job, and then what happens, until it ends."""
        return _each(self._client.events(job_id))

    def logs(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> str:
        """Return both streams of an attempt so far, by default the latest."""
        return block(self._client.logs(job_id, attempt=attempt, rank=rank))

    def read_log(
        self, job_id: str, *, attempt: int | None = None, rank: int = 0, last_bytes: int | None = None
    ) -> Iterator[bytes]:
        """Yield the same as it was written, in pieces. With `last_bytes`, it may begin near its end."""
        return _each(self._client.read_log(job_id, attempt=attempt, rank=rank, last_bytes=last_bytes))

    def follow_logs(self, job_id: str, *, rank: int = 0) -> Iterator[str]:
        """Yield the output of every attempt as it is written, until the job ends."""
        return _each(self._client.follow_logs(job_id, rank=rank))

    def cancel(self, job_id: str, *, force: bool = False) -> bool:
        """Ask a job or array to stop, or delete a schedule. Return False if the job had already ended."""
        return block(self._client.cancel(job_id, force=force))

    def cancel_set(self, job_set_id: str, *, force: bool = False) -> list[str]:
        """Ask a set's unfinished jobs and arrays to stop, and return their ids."""
        return block(self._client.cancel_set(job_set_id, force=force))

    def retry(
        self,
        job_id: str | None = None,
        *,
        job_set_id: str | None = None,
        memory: str | int | None = None,
        time_limit: Time | None = None,
        category: str | None = None,
        like: str | None = None,
        same_inputs: bool = False,
        force: bool = False,
    ) -> list[str]:
        """Run failed jobs again, and then those that their failure cancelled. Return their ids."""
        return block(
            self._client.retry(
                job_id,
                job_set_id=job_set_id,
                memory=memory,
                time_limit=time_limit,
                category=category,
                like=like,
                same_inputs=same_inputs,
                force=force,
            )
        )

    def reprioritize(self, job_id: str, priority: float, *, force: bool = False) -> bool:
        """Set a job's priority, where lower runs first. Return False if the job had already ended."""
        return block(self._client.reprioritize(job_id, priority, force=force))

    def set_time_limit(self, job_id: str, time_limit: Time, *, force: bool = False) -> bool:
        """Give a job another time limit, even as it runs. Return False if the job had already ended."""
        return block(self._client.set_time_limit(job_id, time_limit, force=force))

    def requeue(self, job_id: str, *, force: bool = False) -> list[str]:
        """Stop a running job, or an array's jobs, to wait in line again at no cost."""
        return block(self._client.requeue(job_id, force=force))
