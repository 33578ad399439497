"""The search attributes by which jobs are listed, here and in the Temporal UI."""

from typing import Any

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


def attributes_of(pool: str, record: JobRecord | ArrayRecord) -> list[SearchAttributePair[Any]]:
    attempts = record.attempts if isinstance(record, JobRecord) else ()
    category = next((attempt.category for attempt in reversed(attempts) if attempt.category), None)
    values = (pool, record.queue, record.job_set_id, record.name, record.state.value, category, len(attempts))
    return [
        SearchAttributePair(key, value) for key, value in zip(ALL, values, strict=True) if value is not None
    ]
