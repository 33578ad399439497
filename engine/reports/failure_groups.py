"""Failed jobs, grouped by what they failed of."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.categories import INTERNAL, OOM, TIMEOUT
from mulligan.engine.spec.matrix import Params

# What differs between jobs that fail alike: a path's last name, hex ids, and numbers but for a status.
_PARTICULARS = re.compile(
    r"(?P<status>\b(?:HTTP(?: Error)?|status|code|errno|signal):? \d{1,3}\b)"
    r"|(?<=/)[\w-]+(?![\w.-]*/)|\b(?:0x[0-9a-f]+|(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{5,})\b|-?\d+(?:\.\d+)*(?:e[+-]?\d+)?",
    re.I,
)
# Mulligan stopped these, so their last words say nothing of why.
_TOLD_BY_CATEGORY = (OOM, TIMEOUT)


class Cause(NamedTuple):
    """What jobs that failed alike have in common."""

    category: str | None
    exit_code: int | None = None
    wording: str = ""

    @property
    def is_whole_category(self) -> bool:
        return self.category is not None and self == Cause(self.category)


class FailureGroup(NamedTuple):
    cause: Cause
    jobs: list[JobRecord]
    # What all of them have in common, and some other job has not.
    node: str | None
    params: Params

    @property
    def description(self) -> str:
        """How the group's first job failed, in words."""
        return describe_failure(self.jobs[0])


def describe_failure(record: JobRecord) -> str:
    if not (last := job_text.deciding_attempt(record)):
        return job_text.verdict("Could not run", record)
    said = None if cause_of(record).is_whole_category else last.error or last.message
    ended = job_text.how_it_ended(last)
    return " ".join(filter(None, (ended[0].upper() + ended[1:], said)))


def cause_of(record: JobRecord) -> Cause:
    if not (last := job_text.deciding_attempt(record)):
        return Cause(None, None, f"{record.reason} {_in_general(record.message, record)}")
    category = job_text.category(last)
    if last.category in _TOLD_BY_CATEGORY or (
        last.category == INTERNAL and record.reason != Decision.FAIL_REFUSED
    ):
        return Cause(category)
    return Cause(category, last.exit_code, _in_general(last.error or last.message, record))


def is_in_category(record: JobRecord, category: str) -> bool:
    """Whether a job failed under `category[/subcategory]`. A job that never ran goes by its reason."""
    if not (last := job_text.deciding_attempt(record)):
        return category == record.reason
    return category in (last.category, job_text.category(last))


def failure_groups(records: Sequence[JobRecord]) -> list[FailureGroup]:
    """Group failed jobs by cause, largest first. The other records show what is particular to a group."""
    by_cause: dict[Cause, list[JobRecord]] = defaultdict(list)
    for record in records:
        if record.state is State.FAILED:
            by_cause[cause_of(record)].append(record)
    nodes = {each.attempts[-1].node for each in records if each.attempts}
    values: dict[str, set[object]] = defaultdict(set)
    for record in records:
        for name, value in record.params_as_typed.items():
            values[name].add(value)
    varied = {name for name, seen in values.items() if len(seen) > 1}
    return [
        FailureGroup(
            cause, jobs, _shared_node(jobs) if len(nodes) > 1 else None, _shared_params(jobs, varied)
        )
        for cause, jobs in sorted(by_cause.items(), key=lambda each: -len(each[1]))
    ]


def _shared_node(jobs: list[JobRecord]) -> str | None:
    nodes = {last.node if (last := job_text.deciding_attempt(each)) else None for each in jobs}
    return nodes.pop() if len(nodes) == 1 < len(jobs) else None


def _shared_params(jobs: list[JobRecord], varied: set[str]) -> Params:
    first, *others = (each.params_as_typed for each in jobs)
    return {
        name: value
        for name, value in (jobs[0].params or {}).items()
        if others and name in varied and all(each.get(name) == first[name] for each in others)
    }


def _in_general(text: str | None, record: JobRecord) -> str:
    own = {record.id, *(each for each in (record.params or {}).values() if isinstance(each, str))}
    own |= {each.node for each in record.attempts[-1:]}
    words = "|".join(map(re.escape, sorted(filter(None, own), key=len, reverse=True)))
    general = re.sub(rf"(?<![^\W_])(?:{words})(?![^\W_])", "0", text or "")
    return _PARTICULARS.sub(lambda found: found["status"] or "0", general)
