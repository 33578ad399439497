"""What the pool is told of a job or an array, so that its set's verdict outlasts its record."""

from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.learning.unsuccessful_jobs import JobEnded
from mulligan.engine.pool.messages import Idle


def standing_of(record: Record) -> JobEnded:
    has_succeeded = record.state is State.SUCCEEDED
    return JobEnded(queue=record.queue, job_set=record.job_set_id, has_succeeded=has_succeeded)


def standing_message(record: Record, now: float = 0) -> Idle:
    """Make the message that says whether a job has succeeded. Without `now`, it yields to any other."""
    return Idle(job=record.id, sequence=int(now * 1000), attempt=0, ended=standing_of(record))
