"""`squeue`."""

import getpass
import re
from collections.abc import Callable

from mulligan.adapters.slurm.commands.job_rows import (
    STATE_CODES,
    JobRow,
    duration,
    row_of_listing,
    row_of_unmade,
    rows_of,
)
from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.job_ids import is_numeric
from mulligan.client import ArrayRecord, BlockingClient, InputError
from mulligan.engine.words import printable

_FLAGS = Flags("noheader/h format/o= states/t= partition/p= user/u= me jobs/j= name/n=")
_DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_FIELD = re.compile(r"%(\.?)([0-9]{0,3})(.?)")
_FIELDS: dict[str, tuple[str, Callable[[JobRow], str]]] = {
    "i": ("JOBID", lambda row: row.id),
    "j": ("NAME", lambda row: row.name),
    "a": ("ACCOUNT", lambda row: row.account),
    "P": ("PARTITION", lambda row: row.partition),
    "u": ("USER", lambda row: row.user),
    "t": ("ST", lambda row: STATE_CODES[row.state]),
    "T": ("STATE", lambda row: row.state),
    "M": ("TIME", lambda row: re.sub("^00:0?|^0", "", duration(row.seconds))),
    "D": ("NODES", lambda row: "1"),
    "N": ("NODELIST", lambda row: row.node),
    "R": ("NODELIST(REASON)", lambda row: row.node or "(None)"),
}
_NEEDS_RECORDS = set("MNR")
# Slurm, too, lists an ended job only for a while.
_MOST_ENDED = 1_000


def main(words: list[str]) -> None:
    flags, others = _FLAGS.read(words, anywhere=True)
    given = dict(flags)
    if others:
        raise InputError(f"{others[0]}: give ids after --jobs.")
    layout, states = given.get("format", _DEFAULT_FORMAT), _states(given.get("states", "PD,R"))
    letters = {field[3] for field in _FIELD.finditer(layout)}
    if unknown := sorted(letters - _FIELDS.keys()):
        raise InputError(f"--format: Mulligan does not know %{unknown[0]}. It knows %{', %'.join(_FIELDS)}.")
    client = BlockingClient.connect()
    if "jobs" in given:
        rows = [row for each in given["jobs"].split(",") for row in rows_of(client, each)]
        if not rows:
            raise InputError("Invalid job id specified")
    else:
        rows = _listed(
            client, ended=bool(states - {"PENDING", "RUNNING"}), brief=not letters & _NEEDS_RECORDS
        )
    if "me" in given:
        given["user"] = getpass.getuser()
    for field in given.keys() & {"partition", "user", "name"}:
        wanted = set(given[field].split(","))
        rows = [row for row in rows if wanted & {getattr(row, field), *getattr(row, field).split(",")}]
    headings = [] if "noheader" in given else [None]
    for row in (*headings, *(each for each in rows if each.state in states)):
        print(printable(_line(layout, row)))


def _states(text: str) -> set[str]:
    by_word = {word: {state} for state, code in STATE_CODES.items() for word in (state, code)}
    by_word |= {"ALL": set(STATE_CODES)} | {word: set() for word in ("CG", "COMPLETING", "S", "SUSPENDED")}
    if unknown := [word for word in text.upper().split(",") if word not in by_word]:
        raise InputError(f"--states: no job is ever {unknown[0]!r}. Use all, or {', '.join(STATE_CODES)}.")
    return {state for word in text.upper().split(",") for state in by_word[word]}


def _listed(client: BlockingClient, *, ended: bool, brief: bool) -> list[JobRow]:
    jobs = client.list_jobs(unfinished=True, brief=brief)
    if ended:
        jobs += client.list_jobs(limit=len(jobs) + _MOST_ENDED, brief=brief)
    rows: list[JobRow | None] = []
    for job in {each.id: each for each in jobs if is_numeric(each.id)}.values():
        if not job.is_array:
            rows.append(row_of_listing(job))
        elif not job.state.is_final and isinstance(array := client.get(job.id), ArrayRecord):
            rows.append(row_of_unmade(array))
    return sorted(filter(None, rows), key=lambda row: list(map(int, re.findall("[0-9]+", row.id)[:2])))


def _line(layout: str, row: JobRow | None) -> str:
    def filled(field: re.Match[str]) -> str:
        heading, read = _FIELDS[field[3]]
        text = read(row) if row else heading
        width = int(field[2] or len(text))
        # An id that is cut would name another job.
        text = text if field[3] in "it" else text[:width]
        return text.rjust(width) if field[1] else text.ljust(width)

    return _FIELD.sub(filled, layout)
