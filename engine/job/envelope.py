"""The input of a job's workflow."""

from typing import Any, Literal

from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.model import Model, Moment
from mulligan.engine.retry.plan import Spent, Terms
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.base import PoolName
from mulligan.engine.spec.job import JobSpec


class Progress(Model):
    """What a job carries over when it continues as new."""

    record: JobRecord
    terms: Terms
    spent: Spent = Spent()
    tried_nodes: tuple[str, ...] = ()
    # The nodes that handed the job back since it last ran.
    returns: tuple[str, ...] = ()
    # Set while the pool may size the job. After that its policy does.
    sizing: Sizing | None = None
    rested: float = 0
    sequence: int = 0


class ArrayProgress(Model):
    record: ArrayRecord
    unfinished: tuple[int, ...] = ()
    retries: tuple[int, ...] = ()
    # Jobs that failed by this time are the ones to retry. One that has failed again since stays failed.
    retry_up_to: float = 0
    # False once it has been cancelled. A retry does not bring back the indices that were never made.
    makes_jobs: bool = True


class Envelope(Model):
    format: Literal[1] = 1
    pool: PoolName
    spec: JobSpec
    # Room for a signature over the job's id and its spec.
    signature: str | None = None
    submitted_at: Moment | None = None
    # Among jobs submitted together, which then keep the order of their file.
    position: int = 0
    # The `run` on the node's own machine whose environment the job gets.
    caller: str | None = None
    array: str | None = None
    index: int | None = None
    progress: Progress | None = None
    array_progress: ArrayProgress | None = None

    def as_input(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
