"""What `scontrol` answers without the pool: lists of hosts, and inside a script all about its own job."""

import json
import os
import re
import signal
import time

from mulligan.activities.node.files.attempt_dir import read_json
from mulligan.adapters.slurm.host_lists import compress_hosts, expand_counts, expand_hosts
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE
from mulligan.adapters.slurm.job_ids import slurm_id
from mulligan.adapters.slurm.shown_job import ShownJob
from mulligan.adapters.slurm.times import UNLIMITED
from mulligan.engine.errors import InputError

_WITHOUT_EFFECT = re.compile(r"-[dvQa]+|--(details|verbose|quiet|all)")


def plain_words(words: list[str]) -> tuple[list[str], bool]:
    """Return a call's words without its flags, and whether it wants each answer on one line."""
    plain = [
        word for word in words if word not in ("-o", "--oneliner") and not _WITHOUT_EFFECT.fullmatch(word)
    ]
    if plain[:1] == ["show"] and plain[1:]:
        entity, *name = plain[1].split("=", 1)
        plain[1:2] = [re.sub("(id|s)$", "", entity.lower()), *name]
    return plain, "-o" in words or "--oneliner" in words


def answer_locally(words: list[str]) -> bool:
    """Answer a call if that needs no pool, and return whether it was."""
    (plain, on_one_line), folder = plain_words(words), StepFolder()
    match plain:
        case ["show", "hostname", *listed] if len(listed) <= 1:
            if not (hosts := expand_hosts(listed[0] if listed else os.environ.get("SLURM_JOB_NODELIST", ""))):
                raise InputError("host list is empty")
            print("\n".join(hosts))
        case ["show", "hostlist", listed]:
            print(compress_hosts(expand_hosts(listed)))
        case ["requeue", job] if _is_own(job, folder):
            # The job is stopped as soon as the file exists. Its caller must still see this command succeed.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            folder.attempt.requeue.touch()
        case ["show", "job", job] if _is_own(job, folder):
            print(_own_job(folder).text(on_one_line=on_one_line))
        case _:
            return False
    return True


def _is_own(job: str, folder: StepFolder) -> bool:
    env = folder.allocation()["env"] if folder.is_of_a_script else None
    return bool(env and job in (env["SLURM_JOB_ID"], slurm_id(env["MULLIGAN_JOB_ID"])))


def _own_job(folder: StepFolder) -> ShownJob:
    allocation = folder.allocation()
    env, started_at = allocation["env"], int(allocation["env"]["SLURM_JOB_START_TIME"])
    _, limit = read_json(folder.attempt.time_limit) or (
        0,
        int(env.get("MULLIGAN_TIME_LIMIT_SECONDS", UNLIMITED)),
    )
    return ShownJob(
        id=env["MULLIGAN_JOB_ID"],
        name=env["SLURM_JOB_NAME"],
        user=env["SLURM_JOB_USER"],
        account=env.get("SLURM_JOB_ACCOUNT", "default"),
        partition=env["SLURM_JOB_PARTITION"],
        state="RUNNING",
        nodes=env["SLURM_JOB_NODELIST"],
        node_count=len(allocation["members"]),
        cpus=sum(expand_counts(env["SLURM_JOB_CPUS_PER_NODE"])),
        mebibytes=int(env["SLURM_MEM_PER_NODE"]),
        working_dir=allocation["working_dir"],
        env=env | {SETTINGS_VARIABLE: json.dumps(allocation["settings"])},
        time_limit=limit if limit < UNLIMITED else None,
        submitted_at=allocation["settings"].get("submitted_at"),
        started_at=started_at,
        seconds=time.time() - started_at,
        restarts=int(env["MULLIGAN_RESTARTS"]),
    )
