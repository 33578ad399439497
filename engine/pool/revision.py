"""Which runs of a pool this engine may serve, and when a run must make way for a new one.

A replay recomputes the pool's answers, and Temporal would not notice if they came out differently. So a run
belongs to one revision, and is never replayed by another.
"""

from enum import StrEnum
from typing import NamedTuple

# Raise it with any change to what the pool or a round decides, or to the commands of their workflows.
REVISION = 11
# A worker that died costs a task one attempt. By the third, the task itself is at fault.
_FAILING_FROM_ATTEMPT = 3


class Replacement(StrEnum):
    """Why a run is replaced."""

    OUTDATED = "is of an older revision"
    FAILING = "keeps failing"
    RESET = "was reset"
    RESTORED = "has gone back, as after a restore of the database"
    ENDED = "was ended"


class RunState(NamedTuple):
    revision: int
    is_open: bool
    # Whether the run closed with an error.
    has_failed: bool = False
    task_attempt: int = 0
    was_reset: bool = False
    was_restored: bool = False


def is_failing(task_attempt: int) -> bool:
    return task_attempt >= _FAILING_FROM_ATTEMPT


def replacement_for(run: RunState) -> Replacement | None:
    if run.revision > REVISION:
        return None
    if run.revision < REVISION:
        return Replacement.OUTDATED
    if run.has_failed or (run.is_open and is_failing(run.task_attempt)):
        return Replacement.FAILING
    if not run.is_open:
        return Replacement.ENDED
    if run.was_restored:
        return Replacement.RESTORED
    # A reset run has placed the jobs since the reset point anew, and not where they really run.
    return Replacement.RESET if run.was_reset else None
