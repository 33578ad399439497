"""`sacct`, of jobs that are named. It gives a row for each, and none for steps."""

from collections.abc import Callable

from mulligan.adapters.slurm.commands.job_rows import JobRow, duration, rows_of
from mulligan.adapters.slurm.flags import Flags
from mulligan.client import BlockingClient, InputError
from mulligan.engine.words import printable

_FLAGS = Flags("jobs/j= format/o= parsable/p parsable2/P noheader/n allocations/X")
_DEFAULT_FORMAT = "JobID,JobName,Partition,Account,State,ExitCode"
_FIELDS: dict[str, Callable[[JobRow], str]] = {
    "JobID": lambda row: row.id,
    "JobName": lambda row: row.name,
    "Partition": lambda row: row.partition,
    "Account": lambda row: row.account,
    "User": lambda row: row.user,
    "State": lambda row: row.state,
    "ExitCode": lambda row: f"{row.exit_code}:0",
    "Elapsed": lambda row: duration(row.seconds),
    "MaxRSS": lambda row: f"{row.peak_bytes >> 10}K" if row.peak_bytes else "",
    "NodeList": lambda row: row.node or "None assigned",
}


def main(words: list[str]) -> None:
    flags, others = _FLAGS.read(words, anywhere=True)
    given, ids = dict(flags), [each for flag, value in flags if flag == "jobs" for each in value.split(",")]
    if others or not ids:
        raise InputError("name the jobs, with --jobs. `mulligan ls` lists them all.")
    fields = list(map(_field, given.get("format", _DEFAULT_FORMAT).split(",")))
    client = BlockingClient.connect()
    rows = [row for each in dict.fromkeys(ids) for row in rows_of(client, each)]
    lines = [[_FIELDS[field](row) for field in fields] for row in rows]
    is_parsable = "parsable" in given or "parsable2" in given
    widths = [max(10, *map(len, column)) for column in zip(fields, *lines, strict=True)]
    if "noheader" not in given:
        lines[:0] = [fields] if is_parsable else [fields, ["-" * width for width in widths]]
    for line in lines:
        aligned = " ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print(printable("|".join(line) + ("|" if "parsable" in given else "") if is_parsable else aligned))


def _field(written: str) -> str:
    """Look a field up by name. A width, as in `State%20`, is dropped, since no cell is cut."""
    name = written.partition("%")[0].strip().lower()
    if not (field := next((each for each in _FIELDS if each.lower() == name), None)):
        raise InputError(f"--format: Mulligan does not know {written!r}. It knows {', '.join(_FIELDS)}.")
    return field
