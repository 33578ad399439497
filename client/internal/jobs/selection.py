"""Which jobs a listing is of.

A visibility query only narrows the search, and `includes` decides. Temporal drops the quotes at both ends of
a value, MySQL ignores case, as SQLite does in STARTS_WITH, and an attribute holds only 255 characters.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.activities.temporal import search_attributes
from mulligan.client.internal.pool.client import quoted
from mulligan.engine import names
from mulligan.engine.job.people import user_of
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment, Number, moment, timestamp

# Up to the first character that some store cannot match, and with no quote at either end.
_MATCHABLE_START = re.compile(r"""(?!')[^"\\\x00-\x1f]*[^'"\\\x00-\x1f]""")
_WAITING = (State.QUEUED, State.BACKOFF)


class Listing(Model):
    """One line of `ls`. This is JSON that users read."""

    id: str
    name: str | None
    queue: str | None
    job_set_id: str | None
    state: State
    is_array: bool
    attempt_count: int
    last_category: str | None
    submitted_at: Moment
    # The submitter, unless another program started the job or its stored memo lacks the name.
    submitted_by: str | None = None
    ended_at: Moment | None = None
    # These come from the record. The first two are of the last failure, and the others of the last attempt.
    last_subcategory: str | None = None
    error: str | None = None
    node: str | None = None
    seconds: Number | None = None


class Selection(NamedTuple):
    queue: str | None = None
    job_set: str | None = None
    name: str | None = None
    state: State | None = None
    unfinished: bool = False
    array: str | None = None
    user: str | None = None
    submitted_since: float | None = None
    # Unfinished, or ended since then.
    active_since: float | None = None
    # Queued, or between two attempts.
    waiting: bool = False
    # An array stands for its jobs and packs.
    whole_arrays: bool = False
    # Only the packs of these arrays.
    packs_of: Sequence[str] = ()

    def query(self, pool: str) -> str:
        """Build a visibility query that finds every job of the selection, and perhaps others."""
        wanted = {
            search_attributes.POOL: pool,
            search_attributes.QUEUE: self.queue,
            search_attributes.JOB_SET: self.job_set,
            search_attributes.NAME: self.name,
        }
        clauses = [
            _equal_to(key.name, search_attributes.as_keyword(value))
            for key, value in wanted.items()
            if value is not None
        ]
        is_open = self.unfinished or self.waiting or (self.state and not self.state.is_final)
        clauses.append("ExecutionStatus = 'Running'" if is_open else "ExecutionStatus != 'ContinuedAsNew'")
        if self.submitted_since is not None:
            clauses.append(f"StartTime >= '{timestamp(moment(self.submitted_since))}'")
        if self.active_since is not None:
            clauses.append(
                f"(ExecutionStatus = 'Running' OR CloseTime >= '{timestamp(moment(self.active_since))}')"
            )
        if self.array:
            clauses.append(_starting_with("WorkflowId", self.array + "."))
        if starts := [_starting_with("WorkflowId", f"{each}.pack-") for each in self.packs_of]:
            clauses.append(f"({' OR '.join(filter(None, starts))})" if all(starts) else None)
        if self.whole_arrays:
            clauses.append(f"{search_attributes.INDEX.name} IS NULL")
        if self.user and (is_theirs := _owned_by(self.user)):
            clauses.append(f"({is_theirs} OR {search_attributes.OWNER.name} IS NULL)")
        if self.waiting:
            clauses.append(f"{search_attributes.STATE.name} IN ({', '.join(map(quoted, _WAITING))})")
        if self.state:
            # A workflow that was ended from outside keeps the state that it last published.
            closed = {State.CANCELLED: ("Terminated", "TimedOut"), State.FAILED: ("Failed",)}
            others = "".join(f" OR ExecutionStatus = '{each}'" for each in closed.get(self.state, ()))
            clauses.append(f"({search_attributes.STATE.name} = '{self.state}'{others})")
        return " AND ".join(filter(None, clauses))

    def includes(self, job: Listing) -> bool:
        pairs = (
            (self.queue, job.queue),
            (self.job_set, job.job_set_id),
            (self.name, job.name),
            (self.state, job.state),
            (self.array, array_of(job)),
            (self.user, job.submitted_by if "@" in (self.user or "") else user_of(job.submitted_by)),
        )
        if (self.waiting and job.state not in _WAITING) or (self.whole_arrays and array_of(job)):
            return False
        if self.packs_of and not names.is_pack_id(job.id):
            return False
        is_recent = job.submitted_at.timestamp() >= (self.submitted_since or 0)
        return is_recent and all(wanted is None or wanted == found for wanted, found in pairs)


def array_of(job: Listing) -> str | None:
    """Return the array that a job's or a pack's id names."""
    is_member = not job.is_array and (names.split_index_id(job.id) or names.is_pack_id(job.id))
    return job.id.rpartition(".")[0] if is_member else None


def _owned_by(person: str) -> str | None:
    return _equal_to(search_attributes.OWNER.name, search_attributes.as_keyword(user_of(person) or ""))


def _equal_to(attribute: str, value: str) -> str | None:
    if _MATCHABLE_START.fullmatch(value):
        return f"{attribute} = {quoted(value)}"
    return _starting_with(attribute, value)


def _starting_with(attribute: str, value: str) -> str | None:
    """Build a prefix test, or None if the value begins with a quote: a range fails in some collations."""
    start = _MATCHABLE_START.match(value)
    return f"{attribute} STARTS_WITH {quoted(start[0])}" if start else None
