"""The job set of one run of a pipeline."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from mulligan.client import BlockingClient, Job, JobRecord, MulliganError, UnavailableError, WaitTimeoutError
from mulligan.engine.words import count

_STOPPING_SECONDS = 60


class PipelineRun:
    def __init__(self, pool: str | None, warn: Callable[[str], None]) -> None:
        self.id = f"snakemake-{os.urandom(4).hex()}"
        self.flags = f"--set {self.id}" + (f" --pool {pool}" if pool else "")
        self._client, self._warn = BlockingClient.connect(pool=pool), warn
        self._unfinished: set[str] = set()
        self._is_away = False
        if not self._client.layout().node_labels:
            warn("Mulligan's pool has no nodes, so the jobs will wait for `mulligan node`.")

    def submit(self, jobs: Sequence[Job]) -> list[str]:
        ids = self._client.submit_many(replace(job, job_set_id=self.id) for job in jobs)
        self._unfinished.update(ids)
        return ids

    def ended_among(self, ids: Sequence[str]) -> dict[str, JobRecord]:
        """One call lists a thousand jobs. That list may lag, so a job that it lacks is asked itself."""
        try:
            listed = self._listed()
            records = [self._client.get(each) for each in ids if each not in listed]
        except UnavailableError as error:
            if not self._is_away:
                self._warn(f"Mulligan: {error}\nThe jobs go on, and Snakemake waits.")
            self._is_away = True
            return {}
        self._is_away = False
        ended = {each.id: each for each in records if isinstance(each, JobRecord) and each.state.is_final}
        self._unfinished.difference_update(ended)
        return ended

    def log_of(self, job_id: str) -> str:
        try:
            return self._client.logs(job_id)
        except MulliganError as error:
            return f"({error})"

    def cancel(self) -> None:
        """It waits for them to stop, so that the next run does not write the same files beside them."""
        try:
            if stopping := list(filter(self._client.cancel, self._listed() | self._unfinished)):
                self._warn(f"Cancelling {count(len(stopping), 'job')}. Ctrl-C again leaves without waiting.")
                self._client.wait_many(stopping, timeout=_STOPPING_SECONDS)
        except (WaitTimeoutError, KeyboardInterrupt):
            self._warn(f"Not all have stopped yet. See `mulligan ls {self.flags}`.")
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}\nJobs may still run. Use `mulligan cancel {self.flags}`."
            ) from None

    def _listed(self) -> set[str]:
        return {each.id for each in self._client.list_jobs(job_set_id=self.id, unfinished=True, brief=True)}
