"""`scancel`."""

import sys

from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import own_user, states_in
from mulligan.adapters.slurm.commands.job_rows import Rows, ids_in, until_listed
from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.job_ids import slurm_id
from mulligan.client import InputError
from mulligan.engine.errors import UnknownJobError
from mulligan.engine.words import printable

_FLAGS = Flags(
    "account/A= batch/b clusters/M= full/f jobname= me name/n= nodelist/w= partition/p= quiet/Q signal/s= "
    "state/t= user/u= verbose/v"
)
_FILTERS = {"account", "name", "nodelist", "partition", "state", "user"}
# A job that ignores SIGTERM takes longer, and `squeue` shows it as running until then.
_STOPPING_SECONDS = 3


def main(words: list[str]) -> None:
    """Cancel the jobs that are named and pass the filters. One id that is wrong does not spare the others."""
    flags, written = _FLAGS.of_command(words)
    given = {"name" if name == "jobname" else name: value for name, value in flags}
    if given.get("signal", "KILL").upper().removeprefix("SIG") not in ("KILL", "9"):
        raise InputError("--signal: Mulligan lacks this option of Slurm. Without it, the job is cancelled.")
    if "me" in given:
        given["user"] = own_user()
    ids, has_filters = ids_in(",".join(written)), bool(given.keys() & _FILTERS)
    if not (ids or has_filters):
        raise InputError("No job identification provided")
    found = Rows(client := connect())
    if not ids and own_user() != "root":
        given.setdefault("user", own_user())
    ids = _passing(found, ids, given) if has_filters else found.resolved(ids)
    errors = []
    for job_id in ids:
        try:
            client.cancel(job_id)
        except UnknownJobError:
            if "quiet" not in given:
                print(
                    printable(f"scancel: error: Invalid job id specified: {slurm_id(job_id)}"),
                    file=sys.stderr,
                )
        except InputError as error:
            errors.append(str(error).replace("add force=True", "use `mulligan cancel --force`"))
    if errors:
        raise InputError("\n".join(errors))
    until_listed(
        lambda: set(ids).isdisjoint(each.id for each in client.list_jobs(unfinished=True, brief=True)),
        _STOPPING_SECONDS,
    )


def _passing(found: Rows, ids: list[str], given: dict[str, str]) -> list[str]:
    """Return the jobs that pass the filters. An array goes whole, unless those tell its jobs apart."""
    states = states_in(given.get("state", "PD,R"))
    rows = found.named(ids) if ids else found.listed(name=given.get("name", ""))
    rows = [row for row in rows if row.state in states and not row.has_ended and row.matches(given)]
    # Unlike that of `squeue`, its name is no list.
    rows = [row for row in rows if row.name == given.get("name", row.name)]
    if given.keys() & {"state", "nodelist"} or any("." in each for each in ids):
        return [each.job_id for row in reversed(rows) for each in reversed(row.each_index())]
    # The latest go first, so that none starts because the one that it waits for has ended.
    return list(dict.fromkeys(row.job_id.partition(".")[0] for row in reversed(rows)))
