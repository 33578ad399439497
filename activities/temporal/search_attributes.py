"""The search attributes and the memo by which jobs are listed, here and in the Temporal UI."""

import re
from typing import Any
from urllib.parse import unquote

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey, SearchAttributePair

from mulligan.engine import names
from mulligan.engine.attempt.handover import marks_of
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.people import user_of
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.model import json_bytes, timestamp
from mulligan.engine.reports.why import waits_for

POOL = SearchAttributeKey.for_keyword("MulliganPool")
QUEUE = SearchAttributeKey.for_keyword("MulliganQueue")
JOB_SET = SearchAttributeKey.for_keyword("MulliganJobSet")
NAME = SearchAttributeKey.for_keyword("MulliganName")
STATE = SearchAttributeKey.for_keyword("MulliganState")
CATEGORY = SearchAttributeKey.for_keyword("MulliganCategory")
ATTEMPTS = SearchAttributeKey.for_int("MulliganAttempts")
OWNER = SearchAttributeKey.for_keyword("MulliganOwner")
INDEX = SearchAttributeKey.for_int("MulliganIndex")
WAITS_FOR = SearchAttributeKey.for_keyword("MulliganWaitsFor")
# A job publishes as soon as one of these changes, and its replay depends on that. The others go along.
PUBLISHED_AT_ONCE = (POOL, QUEUE, JOB_SET, NAME, STATE, CATEGORY, ATTEMPTS)
ALL: tuple[SearchAttributeKey[Any], ...] = (*PUBLISHED_AT_ONCE, OWNER, INDEX, WAITS_FOR)
_KEYWORD_CHARACTERS = 255
# MySQL's index holds 64 KiB of a memo.
_MOST_EARLIER, _MOST_EARLIER_BYTES = 100, 16_000


def _escaped(text: str) -> str:
    """Percent-encode quotes and backslashes, which Temporal's SQLite store cannot match."""
    return re.sub(r'["\\]|%(?=[0-9A-Fa-f]{2})', lambda found: f"%{ord(found[0]):02X}", text)


def as_keyword(text: str) -> str:
    """Make a text a keyword. A job publishes what differs from these, so a change here breaks replay."""
    return _escaped(text)[:_KEYWORD_CHARACTERS]


def may_be_cut(keyword: str | None) -> bool:
    return len(keyword or "") >= _KEYWORD_CHARACTERS


def unescaped(text: str | None) -> str | None:
    return text and unquote(text)


def attributes_of(pool: str, record: Record) -> list[SearchAttributePair[Any]]:
    attempts = record.attempts
    category = next((attempt.category for attempt in reversed(attempts) if attempt.category), None)
    values = (pool, record.queue, record.job_set_id, record.name, record.state.value, category, len(attempts))
    others = (user_of(record.submitted_by), _index_of(record), waits_for(record))
    return [
        SearchAttributePair(key, as_keyword(value) if isinstance(value, str) else value)
        for key, value in zip(ALL, (*values, *others), strict=True)
        if value is not None
    ]


def _index_of(record: Record) -> int | None:
    """Return a job's index in its array, or for a pack the position of its first."""
    if names.is_pack_id(record.id):
        return int(record.id.rpartition("-")[2][:9])
    return record.index if isinstance(record, JobRecord) else None


def memo_of(envelope: Envelope) -> dict[str, object]:
    submitted = {names.SUBMITTED_MEMO: timestamp(envelope.submitted_at)} if envelope.submitted_at else {}
    lists = {names.INPUTS_MEMO: envelope.spec.inputs_digest, names.STDIN_MEMO: envelope.spec.stdin_digest}
    inputs = {name: digest for name, digest in lists.items() if digest}
    ids = envelope.earlier_predecessors[:_MOST_EARLIER]
    while json_bytes(ids) > _MOST_EARLIER_BYTES:
        ids = ids[:-1]
    earlier = {names.EARLIER_MEMO: ids} if ids else {}
    submitter = {names.SUBMITTER_MEMO: envelope.submitted_by} if envelope.submitted_by else {}
    needed = {names.NEEDED_MEMO: marks} if (marks := marks_of(envelope.spec, envelope.set_run or "")) else {}
    policy = {names.POLICY_MEMO: envelope.spec.retry_policy}
    usage = {} if envelope.is_array else {names.KEEPS_USAGE_MEMO: True}
    return {**submitted, **submitter, **inputs, **needed, **earlier, **policy, **usage}


def state_of(run: WorkflowExecution) -> State:
    """Read a job's state. A job that closed without saying so was terminated, or refused its input."""
    state = State(run.typed_search_attributes.get(STATE) or State.QUEUED)
    if state.is_final or run.status in (
        WorkflowExecutionStatus.RUNNING,
        WorkflowExecutionStatus.CONTINUED_AS_NEW,
    ):
        return state
    return State.FAILED if run.status is WorkflowExecutionStatus.FAILED else State.CANCELLED


def type_name(key: SearchAttributeKey[Any]) -> str:
    """Return an attribute's type as Temporal's CLI spells it."""
    return key.indexed_value_type.name.title().replace("_", "")
