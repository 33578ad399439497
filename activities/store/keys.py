"""Where things are in a pool's part of the store. What is stored depends on these."""

FILES, LISTS, JOBS = "files", "lists", "jobs"
LAST_SWEEP = "swept"
KEPT = "kept.json"


def file_key(digest: str) -> str:
    return f"{FILES}/{digest[:2]}/{digest}"


def list_key(digest: str) -> str:
    return f"{LISTS}/{digest}"


def job_key(job_folder: str, *rest: str) -> str:
    return "/".join((JOBS, job_folder, *rest))
