"""The names of a job's folders, on a node and in the store. No id can lead outside them."""

import hashlib
import re
from functools import lru_cache

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import timestamp


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", text)


def job_stem(job: str) -> str:
    """Return the prefix that the folders of all jobs with this id share."""
    return safe_name(job)[:60]


@lru_cache(1024)
def job_folder(attempt: AttemptId) -> str:
    digest = hashlib.sha256(f"{attempt.job}@{timestamp(attempt.submitted_at)}".encode()).hexdigest()
    return f"{job_stem(attempt.job)}-{digest[:12]}"


def attempt_folder(attempt: AttemptId) -> str:
    return f"{attempt.number}.{attempt.rank}" if attempt.rank else str(attempt.number)
