"""Between Slurm's ids and ours: `31000000` is the same in both, and `31000000_7` is our `31000000.7`."""

import re

from mulligan.engine.errors import InputError

_INDEX_DIGITS = 7
_SLURM_ID = re.compile(rf"([0-9]{{1,12}})(?:_([0-9]{{1,7}}))?|([0-9]{{8,12}})([0-9]{{{_INDEX_DIGITS}}})")


def is_numeric(job_id: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", job_id))


def slurm_id(job_id: str) -> str:
    return job_id.replace(".", "_")


def own_number(job_id: str) -> str:
    """Return a job's `SLURM_JOB_ID`, of which each job of an array has its own."""
    number, _, index = job_id.partition(".")
    return number + (index and index.zfill(_INDEX_DIGITS))


def our_id(written: str) -> str:
    if not (parts := _SLURM_ID.fullmatch(written)):
        raise InputError(
            f"{written[:60]!r} is no job id. Write a number, or NUMBER_INDEX for an array's job."
        )
    number, index = parts[1] or parts[3], parts[2] or parts[4]
    return f"{int(number)}.{int(index)}" if index else str(int(number))
