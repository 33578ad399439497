"""Reads the values that `sacct` prints."""

import re
from collections.abc import Callable

from mulligan.client.internal.traces.trace_cells import moment
from mulligan.engine.spec.quantities import MEBIBYTE, parse_memory

# As in 12, 12_3, 12_[4-9] and 12+1, then any step. A spreadsheet may give 12.1 a decimal comma.
JOB_ID = re.compile(r"(\d+(?:_\d+|_\[[^]|]*\]?|\+\d+)?)(?:[.,]([\w+.]+))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[., \xa0\u202f]\d{3})+")
_SIZE = re.compile(r"(\d+(?:[.,]\d+)?(?:E\+?\d+)?) ?([KMGTP]?)", re.IGNORECASE)
_ELAPSED = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d\d?):(\d\d)")


def job_and_step(text: str) -> tuple[str, str]:
    if not (found := JOB_ID.fullmatch(text)):
        raise ValueError(f"{text!r} is not an id like 12, 12_3 or 12.batch. Remove the row.")
    return found[1], found[2] or ""


def state(text: str) -> str:
    """Parse a state, without the user in `CANCELLED by 1`."""
    if not (found := re.match(r"[A-Za-z_]+", text)):
        raise ValueError(f"{text!r} is not a state like COMPLETED. Export the jobs again.")
    return found[0].upper()


def size(text: str) -> int:
    """Parse a size into bytes, or 0 if there is none. Slurm's K, M and G are binary."""
    if not text:
        return 0
    if not (found := _SIZE.fullmatch(_ungrouped(text))):
        raise ValueError(f"{text!r} is not a size. Write it like 1043168K or 1.5G.")
    return parse_memory(found[1].replace(",", ".") + (found[2] and f"{found[2].upper()}i"))


def whole(text: str) -> int:
    """Parse a count, or 0 if there is none. `sacct` writes 2048 nodes as 2K."""
    if text.isascii() and text.isdecimal() and len(text) < 12:
        return int(text)
    if text and not re.fullmatch(
        r"\d{1,11}([.,]0+)?|\d([.,]\d+)?E\+0\d|\d{1,4}([.,]\d+)?K", _ungrouped(text), re.ASCII
    ):
        raise ValueError(f"{text!r} is not a whole number. Write it like 600.")
    return size(text)


def request(text: str, *, cpus: int, nodes: int) -> int:
    """Parse ReqMem into the whole job's bytes. Before Slurm 21.08 it is per cpu (2Gc) or per node (2Gn)."""
    amount = size(text.rstrip("cn?"))
    if 0 < amount < MEBIBYTE:
        raise ValueError(f"no job runs in {amount} bytes. Give a unit, as in 4000M.")
    if amount and text.endswith("c") and not cpus:
        raise ValueError(f"{text!r} is per cpu, and the row has no cpus. Add AllocCPUS to sacct's --format.")
    return amount * {"c": cpus, "n": nodes or 1}.get(text[-1:], 1)


def tres(resource: str, parse: Callable[[str], int]) -> Callable[[str], int]:
    """Make a parser for one resource in a list like `cpu=2,mem=4G`."""
    pattern = re.compile(rf"(?:^|,){resource}=([^,]*)")
    return lambda text: parse(found[1]) if (found := pattern.search(text)) else 0


def elapsed(text: str) -> int:
    if not (found := _ELAPSED.fullmatch(text)):
        raise ValueError(f"{text!r} is not like 1-02:03:04. Put ElapsedRaw in sacct's --format.")
    days, hours, minutes, seconds = (int(each or 0) for each in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def start(text: str) -> float | None:
    """Parse a start into seconds since 1970, which is how SLURM_TIME_FORMAT=%s writes it."""
    if text.lower() in ("", "none", "unknown"):
        return None
    if not text.isdecimal():
        return moment(text)
    if len(text) != 10:
        raise ValueError(f"{text!r} is not like 2026-01-31T09:00:00.")
    return int(text)


def _ungrouped(text: str) -> str:
    """Remove a spreadsheet's thousands marks. `sacct` gives no bare number three decimals."""
    return re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text
