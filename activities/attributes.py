"""The search attributes by which jobs are listed, here and in the Temporal UI."""

import re
from typing import Any
from urllib.parse import unquote

from temporalio.common import SearchAttributeKey, SearchAttributePair

from mulligan.engine.job.record import ArrayRecord, JobRecord

POOL = SearchAttributeKey.for_keyword("MulliganPool")
QUEUE = SearchAttributeKey.for_keyword("MulliganQueue")
JOB_SET = SearchAttributeKey.for_keyword("MulliganJobSet")
NAME = SearchAttributeKey.for_keyword("MulliganName")
STATE = SearchAttributeKey.for_keyword("MulliganState")
CATEGORY = SearchAttributeKey.for_keyword("MulliganCategory")
ATTEMPTS = SearchAttributeKey.for_int("MulliganAttempts")
ALL: tuple[SearchAttributeKey[Any], ...] = (POOL, QUEUE, JOB_SET, NAME, STATE, CATEGORY, ATTEMPTS)


def escaped(text: str) -> str:
    """Temporal's SQLite store cannot match a quote or a backslash, so those are percent-encoded."""
    return re.sub(r'["\\]|%(?=[0-9A-Fa-f]{2})', lambda found: f"%{ord(found[0]):02X}", text)


def unescaped(text: str | None) -> str | None:
    return text and unquote(text)


def attributes_of(pool: str, record: JobRecord | ArrayRecord) -> list[SearchAttributePair[Any]]:
    attempts = record.attempts if isinstance(record, JobRecord) else ()
    category = next((attempt.category for attempt in reversed(attempts) if attempt.category), None)
    values = (pool, record.queue, record.job_set_id, record.name, record.state.value, category, len(attempts))
    return [
        SearchAttributePair(key, escaped(value)[:255] if isinstance(value, str) else value)
        for key, value in zip(ALL, values, strict=True)
        if value is not None
    ]
