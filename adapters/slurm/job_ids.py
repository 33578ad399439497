"""Between Slurm's ids and ours: `31000000` is the same in both, and `31000000_7` is our `31000000.7`.

Each job of an array also has a plain number, which programs keep in 31 bits. Those lie above all others.
"""

import os
import re
from collections.abc import Iterable

from mulligan.engine.errors import InputError

_OF_ARRAYS = 1 << 30
# Near the golden ratio's share of that range. It keeps the arrays of one day over 10,000 numbers apart.
_STRIDE = 663_601_157
_SLURM_ID = re.compile(r"([0-9]{1,12})(?:_([0-9]{1,7}))?")


def is_numeric(job_id: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", job_id))


def slurm_id(job_id: str) -> str:
    return job_id.replace(".", "_")


def own_number(job_id: str) -> str:
    """Return a job's `SLURM_JOB_ID`, of which each job of an array has its own."""
    number, _, index = job_id.partition(".")
    if not (index and is_numeric(job_id)):
        return job_id
    return str(_OF_ARRAYS + (int(number) * _STRIDE + int(index)) % _OF_ARRAYS)


def our_id(written: str) -> str:
    """Convert an id. The plain number of another job of an array stays so, until `among` finds that job."""
    if written == os.environ.get("SLURM_JOB_ID") and (own := os.environ.get("MULLIGAN_JOB_ID")):
        return own
    if not (parts := _SLURM_ID.fullmatch(written)):
        raise InputError(
            f"{written[:60]!r} is no job id. Write a number, or NUMBER_INDEX for an array's job."
        )
    return f"{int(parts[1])}.{int(parts[2])}" if parts[2] else str(int(parts[1]))


def is_own_number(job_id: str) -> bool:
    return job_id.isdecimal() and int(job_id) >= _OF_ARRAYS


def among(number: str, job_ids: Iterable[str]) -> str:
    """Find the job that has a plain number. If none has, the number stands for an unknown job."""
    if not is_own_number(number):
        return number
    found = sorted({each for each in job_ids if own_number(each) == number})
    if len(found) > 1:
        raise InputError(f"{number} may be {' or '.join(map(slurm_id, found))}. Write that.")
    return found[0] if found else number
