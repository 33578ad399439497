"""The variables that tell libraries how many threads to start."""

import json
import re
from collections.abc import Mapping

from mulligan.engine.spec.own_settings import OWN_SETTINGS_VARIABLE, own_settings

THREADS_VARIABLE = "MULLIGAN_THREADS"
# Unless its own is set, each of these libraries follows OMP_NUM_THREADS.
_FOLLOWERS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    *_FOLLOWERS,
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
)


def thread_variables(stated_millicores: int | None, env: Mapping[str, str]) -> dict[str, str]:
    """Return default thread counts, for libraries that would otherwise start a thread for each core.

    Most follow OMP_NUM_THREADS unless their own is set, so a value of that is the default for all.
    """
    by_cpu = "" if stated_millicores is None else str(max(stated_millicores // 1000, 1))
    if not (threads := env.get(THREADS_VARIABLE, by_cpu)).isdecimal():
        return {}
    own = env.get("OMP_NUM_THREADS", "")
    return {THREADS_VARIABLE: threads} | dict.fromkeys(_THREAD_COUNTS, own if own.isdecimal() else threads)


def without_defaults_for(script: str, env: Mapping[str, str]) -> dict[str, str]:
    """Take back the default counts that would outweigh a script's own, or be mistaken for those."""
    assigned = (
        name for name in _THREAD_COUNTS if re.search(rf"^(?:(?!echo|printf)[^#\n])*\b{name}=", script, re.M)
    )
    own = own_settings(env)
    taken_back = own.keys() & {*_FOLLOWERS, *assigned}
    left = {name: value for name, value in own.items() if name not in taken_back}
    return {name: value for name, value in env.items() if name not in taken_back} | {
        OWN_SETTINGS_VARIABLE: json.dumps(left)
    }


def narrowed_to(threads: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the thread counts for a part of a job. A count that is not the job's default is left alone."""
    own, default = own_settings(env), env.get(THREADS_VARIABLE)
    counts = {
        name: threads for name in _THREAD_COUNTS if default and env.get(name) == own.get(name) == default
    }
    return counts | {THREADS_VARIABLE: threads, OWN_SETTINGS_VARIABLE: json.dumps(own | counts)}
