"""The values of `sbatch`'s options. Each function raises `ValueError` with the fix."""

import math
import re
import signal
from typing import NamedTuple, get_args

from mulligan.adapters.slurm.host_lists import expand_hosts
from mulligan.adapters.slurm.in_job.step_settings import TimeSignal
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import MOST_REPLICAS
from mulligan.engine.spec.process_limits import LimitName

_NUMBER = "[0-9]{1,9}"
_MEBIBYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024 * 1024}
_DEPENDENCIES = ("afterok", "afterany", "afternotok", "aftercorr")


class Gres(NamedTuple):
    name: str
    kind: str | None
    amount: int


def _found(text: str, fix: str) -> ValueError:
    return ValueError(f"found {text[:60]!r}. {fix}")


def positive(text: str) -> int:
    if not (re.fullmatch(_NUMBER, text) and int(text)):
        raise _found(text, "Write a whole number from 1.")
    return int(text)


def nice(text: str) -> int:
    if not re.fullmatch(f"([-+]?{_NUMBER})?", text):
        raise _found(text, "Write a whole number.")
    return int(text or 100)


def node_range(text: str) -> tuple[int, int]:
    found = re.fullmatch(f"({_NUMBER})(?:-({_NUMBER}))?", text)
    if not (found and 1 <= int(found[1]) <= min(int(found[2] or found[1]), MOST_REPLICAS)):
        raise _found(text, f"Write a number from 1 to {MOST_REPLICAS}, or a range.")
    return int(found[1]), int(found[2] or found[1])


def mebibytes(text: str) -> int:
    """Parse a size. 0 stands for all of a node's memory."""
    if not (size := re.fullmatch(rf"({_NUMBER}(?:\.[0-9]+)?)(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise _found(text, "Write megabytes, or a size such as 4G.")
    return math.ceil(float(size[1]) * _MEBIBYTES[size[2] or "M"])


def gpus(text: str) -> Gres:
    if not (parts := re.fullmatch(rf"(?:([\w.-]+):)?({_NUMBER})", text)):
        raise _found(text, "Write a number, or TYPE:NUMBER.")
    return Gres("gpu", parts[1], int(parts[2]))


def gres(text: str) -> list[Gres]:
    if text.lower() == "none":
        return []
    found = []
    for entry in text.split(","):
        pattern = rf"(?:gres[:/])?([\w.-]+)(?::(?!{_NUMBER}[KMGT]?$)([\w.-]+))?(?::({_NUMBER})([KMGT])?)?"
        if not (parts := re.fullmatch(pattern, entry, re.IGNORECASE)):
            raise _found(entry, "Write NAME[:TYPE][:NUMBER], such as gpu:2.")
        scale = 1024 ** " KMGT".index((parts[4] or " ").upper())
        found.append(Gres(parts[1], parts[2], int(parts[3] or 1) * scale))
    return found


def dependencies(text: str) -> dict[str, list[str]]:
    """Parse `--dependency` into the ids of each kind. `singleton` is a kind with none."""
    found: dict[str, list[str]] = {}
    if "?" in text:
        raise ValueError("Mulligan lacks Slurm's `?`: a job waits for all that it names.")
    for entry in filter(None, text.split(",")):
        kind, *ids = ["afterany", entry] if entry[0].isdecimal() else entry.lower().split(":")
        if kind == "singleton" and not ids:
            found[kind] = []
        elif kind not in _DEPENDENCIES:
            raise ValueError(f"Mulligan has no {kind[:60]!r}. Use {', '.join(_DEPENDENCIES)} or singleton.")
        else:
            try:
                found.setdefault(kind, []).extend(our_id(each.removesuffix("_*")) for each in ids or [""])
            except InputError as error:
                raise ValueError(str(error)) from None
    return found


def time_signal(text: str) -> TimeSignal:
    parts = re.fullmatch(rf"(?:([RB]{{1,2}}):)?(?:SIG)?(\w{{1,9}})(?:@({_NUMBER}))?", text.upper())
    known = {name: each.name for each in signal.Signals for name in (each.name[3:], str(each.value))}
    if not parts or parts[2] not in known:
        raise _found(text, "Write [B:]SIGNAL[@SECONDS], such as B:USR1@120.")
    return TimeSignal(
        name=known[parts[2]], seconds_early=int(parts[3] or 60), is_for_script="B" in (parts[1] or "")
    )


def limit_names(text: str) -> set[str]:
    """Read `--propagate`. Linux ignores RSS."""
    known, words = set(get_args(LimitName)), set((text or "ALL").lower().replace("rlimit_", "").split(","))
    if not words <= known | {"all", "none", "rss"}:
        raise _found(text, "Write ALL, NONE, or limits such as STACK,NOFILE.")
    return known if "all" in words else words & known


def appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise _found(text, "Write append or truncate.")
    return text[0].lower() == "a"


def hosts(text: str) -> list[str]:
    if "/" in text:
        raise ValueError("Mulligan reads no file of nodes. List them, as in a,node[01-08].")
    try:
        return expand_hosts(text)
    except InputError as error:
        raise ValueError(str(error)) from None
