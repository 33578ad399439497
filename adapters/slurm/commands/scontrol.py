"""`scontrol`, where it needs the pool."""

import sys
import time

from mulligan.adapters.slurm import times
from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import JobRow
from mulligan.adapters.slurm.commands.job_rows import LISTED_SECONDS, Rows, ids_in, in_parallel
from mulligan.adapters.slurm.commands.node_rows import NodeRow, node_rows
from mulligan.adapters.slurm.dispatch import SLURM_VERSION
from mulligan.adapters.slurm.host_lists import compress_hosts, expand_hosts
from mulligan.adapters.slurm.in_job.scontrol import plain_words
from mulligan.client import InputError
from mulligan.engine.spec.index_ranges import MOST_INDICES
from mulligan.engine.words import printable

_KNOWN = (
    "`show job`, `show node`, `show partition`, `show config`, `show hostnames`, `show hostlist`, `requeue`, "
    "`ping`, and `update` of a job's TimeLimit or Nice"
)


def main(words: list[str]) -> None:
    plain, on_one_line = plain_words(words)
    match plain:
        case ["show", "job", *ids]:
            rows = _known_jobs(Rows(connect()), ids)
            texts = in_parallel(lambda row: row.shown.text(on_one_line=on_one_line, indices=row.index), rows)
            print("\n".join(texts) or "No jobs in the system")
        case ["show", "node" | "partition" as kind, *names]:
            _show(kind, expand_hosts(",".join(names)), " " if on_one_line else "\n   ")
        case ["show", "config"]:
            settings = {
                "ClusterName": "mulligan",
                "MaxArraySize": MOST_INDICES + 1,
                "MinJobAge": f"{LISTED_SECONDS} sec",
                "SLURM_VERSION": SLURM_VERSION,
            }
            print("\n".join(f"{name:23} = {value}" for name, value in settings.items()))
        case ["ping"]:
            connect().layout()
            print("Slurmctld(primary) at mulligan is UP")
        case ["requeue", *ids] if ids:
            _requeue(Rows(connect()), ids)
        case ["update", *changes] if changes:
            _update(Rows(connect()), changes)
        case ["help" | "--help" | "-h"]:
            print(f"Mulligan stands in for this command of Slurm. It has {_KNOWN}.")
        case _:
            raise InputError(f"{' '.join(words[:2]) or 'no command'}: Mulligan lacks this. It has {_KNOWN}.")


def _known_jobs(found: Rows, written: list[str]) -> list[JobRow]:
    if not written:
        return found.listed(since=time.time() - LISTED_SECONDS)
    if not (rows := found.still_known(ids_in(",".join(written)))):
        sys.exit("slurm_load_jobs error: Invalid job id specified")
    return rows


def _requeue(found: Rows, written: list[str]) -> None:
    for job_id in found.resolved(ids_in(",".join(written))):
        if not found.client.requeue(job_id):
            raise InputError(f"{job_id} is not running. `mulligan retry` runs a failed job again.")


def _update(found: Rows, changes: list[str]) -> None:
    given = {name.lower(): value for name, _, value in (each.partition("=") for each in changes)}
    if changes[0].lower() in ("job", "jobid") and changes[1:]:
        given = {"jobid": changes[1]} | {name: value for name, value in given.items() if value}
    written = given.pop("jobid", None) or given.pop("job", None)
    if not (written and given) or given.keys() - {"timelimit", "timelimit+", "timelimit-", "nice"}:
        raise InputError(
            "update: Mulligan changes a job's TimeLimit or Nice, as in `update JobId=7 TimeLimit=+30`."
        )
    for job_id in found.resolved(ids_in(written)):
        if not (rows := [row for row in found.named([job_id]) if not row.has_ended]):
            raise InputError(f"Invalid job id specified for job {job_id}, or it has already finished")
        for name, value in given.items():
            try:
                if name == "nice":
                    found.client.reprioritize(job_id, int(value))
                else:
                    found.client.set_time_limit(job_id, _new_limit(name[9:] + value, rows[0].time_limit))
            except ValueError as error:
                raise InputError(f"{name}: {error}") from None


def _new_limit(text: str, present: float | None) -> float:
    if text[:1] not in "+-" or text == "-1" or not text:
        return times.minutes(text) * 60 or times.UNLIMITED
    if present is None:
        raise ValueError("the job has no limit to change. Give it one.")
    return present + int(f"{text[0]}1") * times.minutes(text[1:]) * 60


def _show(kind: str, names: list[str], between: str) -> None:
    groups: dict[str, list[NodeRow]] = {}
    for row in node_rows(connect()):
        groups.setdefault(row.name if kind == "node" else row.partition, []).append(row)
    if unknown := [each for each in names if each not in groups]:
        raise InputError(f"{kind.title()} {unknown[0]} not found")
    for name in names or groups:
        lines = (_of_node if kind == "node" else _of_partition)(groups[name])
        print(printable(between.join(lines)), end="\n" if between == " " else "\n\n")


def _of_node(rows: list[NodeRow]) -> list[str]:
    node = rows[0]
    return [
        f"NodeName={node.name}",
        f"CPUAlloc={node.used_cpus} CPUTot={node.cpus}",
        f"AvailableFeatures={node.features}",
        f"Gres={node.gres}",
        f"RealMemory={node.mebibytes} AllocMem={node.used_mebibytes}",
        f"State={node.state.upper()}",
        f"Partitions={','.join(each.partition for each in rows)}",
    ]


def _of_partition(rows: list[NodeRow]) -> list[str]:
    cpus, memory = sum(each.cpus for each in rows), times.size(sum(each.mebibytes for each in rows))
    return [
        f"PartitionName={rows[0].partition}",
        f"Default={'YES' if rows[0].is_default else 'NO'}",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED",
        f"Nodes={compress_hosts(each.name for each in rows)}",
        f"State=UP TotalCPUs={cpus} TotalNodes={len(rows)}",
        f"TRES=cpu={cpus},mem={memory},node={len(rows)},billing={cpus}",
    ]
