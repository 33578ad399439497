"""The values of `sbatch`'s options. Each function raises `ValueError` with the fix."""

import math
import re
import signal
from typing import NamedTuple, get_args

from mulligan.adapters.slurm.in_job.step_settings import TimeSignal
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.engine.errors import InputError
from mulligan.engine.spec.process_limits import LimitName

_NUMBER = "[0-9]{1,9}"
_MEBIBYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024 * 1024}
# The seconds in each part of a time, by whether it has days and by how many parts follow.
_TIME_PARTS = {
    False: ([60], [60, 1], [3600, 60, 1]),
    True: ([3600], [3600, 60], [3600, 60, 1]),
}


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


def one_node(text: str) -> None:
    """Check that a count of nodes allows one node, as a range that starts at 1 does."""
    if not (least := re.fullmatch(f"({_NUMBER})(-{_NUMBER})?", text)) or not int(least[1]):
        raise _found(text, "Write 1.")
    if int(least[1]) > 1:
        raise ValueError(
            "a script runs on one node, since nothing here launches MPI across several. "
            "Use one node, or a job with `replicas`."
        )


def mebibytes(text: str) -> int:
    if not (size := re.fullmatch(rf"({_NUMBER}(?:\.[0-9]+)?)(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise _found(text, "Write megabytes, or a size such as 4G.")
    if not float(size[1]):
        raise ValueError("0 stands for all of a node's memory. Write what the job needs: a retry grows it.")
    return math.ceil(float(size[1]) * _MEBIBYTES[size[2] or "M"])


def minutes(text: str) -> int:
    """Parse a time limit into minutes, rounded up as by Slurm. 0 is no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if not (time := re.fullmatch(f"(?:({_NUMBER})-)?({_NUMBER}(?::{_NUMBER}){{0,2}})", text)):
        raise _found(text, "Write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")
    parts = time[2].split(":")
    units = _TIME_PARTS[bool(time[1])][len(parts) - 1]
    seconds = int(time[1] or 0) * 86400 + sum(
        int(part) * unit for part, unit in zip(parts, units, strict=True)
    )
    return math.ceil(seconds / 60)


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
    """Parse `--dependency` into the ids after `afterok`, and those after `afterany`."""
    found: dict[str, list[str]] = {"afterok": [], "afterany": []}
    if "?" in text:
        raise ValueError("`?` is not possible here: a job waits for all that it names.")
    for entry in filter(None, text.split(",")):
        kind, *ids = ["afterany", entry] if entry[0].isdecimal() else entry.split(":")
        if kind not in found:
            raise ValueError(f"{kind[:60]} is not possible here. Use afterok or afterany.")
        try:
            found[kind] += map(our_id, ids or [""])
        except InputError as error:
            raise ValueError(str(error)) from None
        if any("." in each for each in found[kind]):
            raise ValueError("a job can wait only for an array as a whole. Write the array's number.")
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


def host_names(text: str) -> re.Pattern[str]:
    """Make a pattern for the names in a list such as `a,node[01-08]`. It may match similar ones too."""
    names = re.sub(r"\[[^]]*\]", "\0", text).split(",")
    return re.compile("|".join(re.escape(name).replace("\0", "[0-9]+") for name in names))
