"""A job, or a schedule, that is ready to be sent."""

from typing import NamedTuple

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.set_run import SetRun


class Submission(NamedTuple):
    id: str
    # For a scheduled set, that of its first job under the set's name.
    envelope: Envelope
    # Lower stages start first, so that a job's predecessors are there before it.
    stage: int = 0
    schedule: str | None = None
    schedule_id: str | None = None
    # The input of the workflow that `envelope.set_run` names, or that the schedule starts.
    set_run: SetRun | None = None

    @property
    def public_id(self) -> str:
        """The id that users get. A schedule's differs from `id`, with which the ids of its runs begin."""
        return self.schedule_id or self.id
