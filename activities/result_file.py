"""Reads the file in which a job may leave its result."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from mulligan.engine.job.orders import Outcome
from mulligan.engine.job.result import MOST_RESULT_BYTES, with_result, with_unreadable_result


def with_value_in(path: Path, outcome: Outcome, secrets: Iterable[str]) -> Outcome:
    """The job made the file, and may have fewer rights than we do. So no link is followed."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return outcome
    except OSError as error:
        return with_unreadable_result(outcome, "it is a link" if path.is_symlink() else str(error.strerror))
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return with_unreadable_result(outcome, "it is not a plain file")
        return with_result(outcome, os.read(descriptor, MOST_RESULT_BYTES + 1), secrets)
    finally:
        os.close(descriptor)
