"""The job set of one run of a pipeline."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from mulligan.client import (
    ArrayRecord,
    BlockingClient,
    Client,
    Job,
    JobRecord,
    MulliganError,
    UnavailableError,
    WaitTimeoutError,
)
from mulligan.engine.words import count

_STOPPING_SECONDS = 60


class PipelineRun:
    def __init__(self, pool: str | None, warn: Callable[[str], None]) -> None:
        self.id = f"snakemake-{os.urandom(4).hex()}"
        self.flags = f"--set {self.id}" + (f" --pool {pool}" if pool else "")
        self._client, self._warn = BlockingClient.connect(pool=pool), warn
        self._unfinished: set[str] = set()
        self._waiter = Client(self._client.temporal, pool=pool)
        self._waits: dict[str, asyncio.Task[JobRecord | ArrayRecord]] = {}
        if not self._client.layout().node_labels:
            warn("Mulligan's pool has no nodes, so the jobs will wait for `mulligan node`.")

    def submit(self, jobs: Sequence[Job]) -> list[str]:
        ids = self._client.submit_many(replace(job, job_set_id=self.id) for job in jobs)
        self._unfinished.update(ids)
        return ids

    def ended_among(self, ids: Sequence[str]) -> dict[str, JobRecord]:
        """Return the jobs that have ended. The others are awaited in the running event loop meanwhile."""
        ended = {}
        for job_id in ids:
            if job_id not in self._waits:
                self._waits[job_id] = asyncio.create_task(self._waiter.wait(job_id))
            elif self._waits[job_id].done() and isinstance(
                record := self._waits.pop(job_id).result(), JobRecord
            ):
                ended[job_id] = record
        self._unfinished.difference_update(ended)
        return ended

    def log_of(self, job_id: str) -> str:
        try:
            return self._client.logs(job_id)
        except MulliganError as error:
            return f"({error})"

    def cancel(self) -> None:
        """Cancel the jobs and wait for them, so that they write no file beside the next run."""
        try:
            listed = {
                each.id for each in self._client.list_jobs(job_set_id=self.id, unfinished=True, brief=True)
            }
            if stopping := list(filter(self._client.cancel, listed | self._unfinished)):
                self._warn(f"Cancelling {count(len(stopping), 'job')}. Ctrl-C again leaves without waiting.")
                self._client.wait_many(stopping, timeout=_STOPPING_SECONDS)
        except (WaitTimeoutError, KeyboardInterrupt):
            self._warn(f"Not all have stopped yet. See `mulligan ls {self.flags}`.")
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}\nJobs may still run. Use `mulligan cancel {self.flags}`."
            ) from None
