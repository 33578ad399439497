"""This process's umask and resource limits, as a job states them."""

import os
import re
import resource
import sys
from pathlib import Path
from typing import get_args

from mulligan.engine.spec.process_limits import UNLIMITED, LimitName

# A larger limit is as good as none, and would not be exact in every language's JSON.
_LARGEST_LIMIT = 1 << 53


def own_umask() -> str:
    if sys.platform == "linux" and (
        found := re.search(rb"Umask:\s*0(\d+)", Path("/proc/self/status").read_bytes())
    ):
        return found[1].decode()
    # This changes it for a moment, for every thread.
    os.umask(umask := os.umask(0o077))
    return f"{umask:03o}"


def own_ulimits() -> dict[LimitName, int | str]:
    soft = {
        name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0]
        for name in get_args(LimitName)
    }
    return {name: limit if 0 <= limit < _LARGEST_LIMIT else UNLIMITED for name, limit in soft.items()}
