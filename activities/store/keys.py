"""Where things are in a pool's part of the store. What is stored depends on these."""

from mulligan.engine.attempt.folder_names import attempt_folder, job_folder
from mulligan.engine.attempt.messages import AttemptId

FILES, LISTS, JOBS = "files", "lists", "jobs"
LAST_EXPIRY = "expired"
KEPT = "kept.json"


def file_key(digest: str) -> str:
    return f"{FILES}/{digest[:2]}/{digest}"


def list_key(digest: str) -> str:
    return f"{LISTS}/{digest}"


def job_key(attempt: AttemptId) -> str:
    return f"{JOBS}/{job_folder(attempt)}"


def attempt_key(attempt: AttemptId, name: str) -> str:
    return f"{job_key(attempt)}/{attempt_folder(attempt)}/{name}"
