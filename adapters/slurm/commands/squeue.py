"""`squeue`."""

import sys
import time
from collections.abc import Mapping
from functools import partial
from itertools import count

from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import STATE_CODES, JobRow, own_user, states_in
from mulligan.adapters.slurm.commands.job_rows import LISTED_SECONDS, Rows, ids_in
from mulligan.adapters.slurm.commands.tables import Column, as_letters, letters_in, print_by_letters
from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.shown_job import uid_of
from mulligan.adapters.slurm.times import short_duration, size, stamp
from mulligan.client import InputError, UnavailableError

_FLAGS = Flags(
    "account/A= all/a array/r clusters/M= format/o= Format/O= job= jobs/j= local long/l me name/n= noconvert "
    "nodelist/w= noheader/h partition/p= sort/S= start states/t= user/u= verbose/v"
)
_LAYOUTS = {
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
# Cromwell takes a failure of `squeue --jobs` for the job's end, so that waits out an outage.
_OUTAGE_SECONDS, _RETRY_INTERVAL = 3600, 5


def _place_or_reason(row: JobRow) -> str:
    return row.nodes if row.nodes and row.reason == "None" else f"({row.reason})"


def _time_left(row: JobRow) -> str:
    return short_duration(row.time_limit and row.time_limit - row.seconds)


# Each has its letter for `--format`, and its name for `--Format`. A mark stands in where it has no letter.
_FIELDS: list[tuple[str, str, Column[JobRow]]] = [
    ("i", "jobarrayid", Column("JOBID", lambda row: row.id, may_be_cut=False)),
    ("A", "jobid", Column("JOBID", lambda row: row.number, may_be_cut=False)),
    ("F", "arrayjobid", Column("ARRAY_JOB_ID", lambda row: row.order[0])),
    ("K", "arraytaskid", Column("ARRAY_TASK_ID", lambda row: row.index or "N/A")),
    ("j", "name", Column("NAME", lambda row: row.name)),
    ("a", "account", Column("ACCOUNT", lambda row: row.account)),
    ("P", "partition", Column("PARTITION", lambda row: row.partition)),
    ("q", "qos", Column("QOS", lambda row: "normal")),
    ("u", "username", Column("USER", lambda row: row.user)),
    ("U", "userid", Column("UID", lambda row: uid_of(row.user))),
    ("t", "statecompact", Column("ST", lambda row: STATE_CODES[row.state], may_be_cut=False)),
    ("T", "state", Column("STATE", lambda row: row.state)),
    ("r", "reason", Column("REASON", lambda row: row.reason)),
    ("R", "reasonlist", Column("NODELIST(REASON)", _place_or_reason)),
    ("N", "nodelist", Column("NODELIST", lambda row: row.nodes)),
    ("B", "batchhost", Column("EXEC_HOST", lambda row: row.nodes.partition(",")[0] or "n/a")),
    ("Y", "schednodes", Column("SCHEDNODES", lambda row: "(null)")),
    ("D", "numnodes", Column("NODES", lambda row: row.node_count)),
    ("C", "numcpus", Column("CPUS", lambda row: row.shown.cpus)),
    ("c", "mincpus", Column("MIN_CPUS", lambda row: row.shown.cpus // row.node_count)),
    ("m", "minmemory", Column("MIN_MEMORY", lambda row: size(row.shown.mebibytes))),
    (
        "b",
        "tres-per-node",
        Column(
            "TRES_PER_NODE", lambda row: f"gres:gpu:{row.spec.gpus}" if row.spec and row.spec.gpus else "N/A"
        ),
    ),
    ("M", "timeused", Column("TIME", lambda row: short_duration(row.seconds))),
    ("l", "timelimit", Column("TIME_LIMIT", lambda row: short_duration(row.time_limit))),
    ("L", "timeleft", Column("TIME_LEFT", _time_left)),
    ("V", "submittime", Column("SUBMIT_TIME", lambda row: stamp(row.submitted_at))),
    ("S", "starttime", Column("START_TIME", lambda row: stamp(row.expected_start, "N/A"))),
    ("e", "endtime", Column("END_TIME", lambda row: stamp(row.shown.expected_end, "N/A"))),
    ("E", "dependency", Column("DEPENDENCY", lambda row: row.shown.dependency)),
    ("o", "command", Column("COMMAND", lambda row: row.shown.settings.get("script", "(null)"))),
    ("k", "comment", Column("COMMENT", lambda row: row.shown.settings.get("comment", "(null)"))),
    ("Z", "workdir", Column("WORK_DIR", lambda row: row.shown.working_dir)),
    ("y", "nice", Column("NICE", lambda row: f"{row.record.priority:g}" if row.record else 0)),
    (
        "Q",
        "prioritylong",
        Column("PRIORITY", lambda row: f"{(1 << 31) - row.record.priority:.0f}" if row.record else 0),
    ),
    ("!", "stdout", Column("STDOUT", lambda row: row.shown.file("output"))),
    ("?", "stderr", Column("STDERR", lambda row: row.shown.file("error"))),
    ("&", "tres-alloc", Column("TRES_ALLOC", lambda row: row.shown.resources)),
    ("*", "restartcnt", Column("RESTART_COUNT", lambda row: row.shown.restarts)),
]
_COLUMNS = {letter: column for letter, _, column in _FIELDS}


def main(words: list[str]) -> None:
    flags, others = _FLAGS.of_command(words)
    given = {"jobs" if name == "job" else name: value for name, value in flags}
    if others:
        raise InputError(f"{others[0]}: give ids after --jobs.")
    if "me" in given:
        given["user"] = own_user()
    layout = given.get("format") or next(each for name, each in _LAYOUTS.items() if name in given or not name)
    if "Format" in given:
        layout = as_letters(given["Format"], {name: letter for letter, name, _ in _FIELDS})
    letters_in(layout, _COLUMNS)
    states = states_in(given.get("states", "PD" if "start" in given else "PD,R"))
    give_up = time.monotonic() + (_OUTAGE_SECONDS if "jobs" in given and not sys.stderr.isatty() else 0)
    for tries in count():
        try:
            _print(given, layout, states)
            return
        except UnavailableError as error:
            if time.monotonic() >= give_up:
                raise
            if not tries:
                print(f"squeue: waiting, since {error}", file=sys.stderr)
            time.sleep(_RETRY_INTERVAL)


def _print(given: Mapping[str, str], layout: str, states: set[str]) -> None:
    found, since = Rows(connect()), time.time() - LISTED_SECONDS
    if "jobs" in given:
        rows = found.still_known(ids := ids_in(given["jobs"]))
        if not rows and len(ids) == 1:
            sys.exit("slurm_load_jobs error: Invalid job id specified")
    else:
        rows = found.listed(
            since=since if states - {"PENDING", "RUNNING"} else None, name=given.get("name", "")
        )
    rows = [row for row in rows if row.state in states and row.matches(given)]
    if "array" in given:
        rows = sorted((each for row in rows for each in row.each_index()), key=lambda row: row.order)
    for key in reversed(given.get("sort", "P,t").split(",")):
        [letter] = letters_in(f"%{key.lstrip('+-p')[:1] or 'Q'}", _COLUMNS)
        rows.sort(key=partial(_sort_key, letter=letter), reverse=key.startswith("-"))
    print_by_letters(layout, _COLUMNS, rows, given)


def _sort_key(row: JobRow, letter: str) -> tuple[int, str]:
    """Sort numbers and times by their size, which for those that are printed alike is first their length."""
    text = str(_COLUMNS[letter].read(row))
    return len(text) if text[:1].isdecimal() else 0, text
