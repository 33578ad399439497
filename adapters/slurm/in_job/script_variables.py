"""The variables that a script gets on its node."""

import os
import time
from collections.abc import Mapping, Sequence

from mulligan.adapters.slurm.host_lists import expand_counts
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.job_ids import own_number
from mulligan.engine.errors import is_text
from mulligan.engine.spec.own_settings import own_settings

# A job gets these from its node if it was sent none, and those of a login too unless it was sent all.
_OF_THE_NODE = ("PATH", "TMPDIR", "CUDA_VISIBLE_DEVICES", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")
OF_A_LOGIN = (*_OF_THE_NODE, "HOME", "USER", "LOGNAME", "SHELL", "LANG")
OF_THE_JOB = ("SLURM_", "SLURMD_", "MULLIGAN_")
# A shell that had these would pass for the first task of a step.
_OF_A_BATCH_STEP = ("ENVIRONMENT", *(f"SLURM_{name}" for name in ("NODEID", "PROCID", "LOCALID", "GTIDS")))
# A job's cpus are no particular cores, so the ranks of every job would be bound to the same first few.
_UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}


def script_environment(
    env: Mapping[str, str], settings: StepSettings, hosts: Sequence[str]
) -> dict[str, str]:
    """Return the submitter's variables and Slurm's. One that is not text can only be that of its `run`."""
    sent = {*settings.get("only_exports", env), *own_settings(env)}
    sent.update(_OF_THE_NODE if settings.get("exports_all") else OF_A_LOGIN)
    kept = {
        name: value
        for name, value in env.items()
        if name in sent or name.startswith(OF_THE_JOB) or not is_text(name + value)
    }
    del kept[SETTINGS_VARIABLE]
    if "PYTHONPATH" in env:
        # Its first folder is the node's, by which Python's prints come at once.
        kept.setdefault("PYTHONPATH", env["PYTHONPATH"].partition(":")[0])
    of_attempt = {name: str(value) for name, value in _of_this_attempt(kept, hosts).items()}
    if "interactive" in settings:
        of_attempt = {name: value for name, value in of_attempt.items() if name not in _OF_A_BATCH_STEP}
    return _UNBOUND | {"TMPDIR": "/tmp"} | kept | of_attempt


def _of_this_attempt(env: Mapping[str, str], hosts: Sequence[str]) -> dict[str, object]:
    job, rank, now = env["MULLIGAN_JOB_ID"], int(env["MULLIGAN_RANK"]), int(time.time())
    mebibytes = int(env["MULLIGAN_MEMORY_BYTES"]) >> 20
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), own_number(job)),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("SLURMD_NODENAME", "HOSTNAME"), hosts[rank]),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "ENVIRONMENT": "BATCH",
        "SLURM_JOB_UID": os.getuid(),
        "SLURM_JOB_GID": os.getgid(),
        "SLURM_TASK_PID": os.getpid(),
        "SLURM_JOB_START_TIME": now,
        "SLURM_MEM_PER_NODE": mebibytes,
    }
    if "SLURM_MEM_PER_CPU" in env:
        variables["SLURM_MEM_PER_CPU"] = mebibytes // max(expand_counts(env["SLURM_JOB_CPUS_PER_NODE"]))
    if "SLURM_MEM_PER_GPU" in env:
        variables["SLURM_MEM_PER_GPU"] = mebibytes // int(env["SLURM_GPUS_ON_NODE"])
    if index := env.get("MULLIGAN_INDEX"):
        variables |= {"SLURM_ARRAY_JOB_ID": job.partition(".")[0], "SLURM_ARRAY_TASK_ID": index}
    if restarts := int(env["MULLIGAN_RESTARTS"]):
        variables["SLURM_RESTART_COUNT"] = restarts
    if limit := env.get("MULLIGAN_TIME_LIMIT_SECONDS"):
        variables["SLURM_JOB_END_TIME"] = now + int(limit)
    if gpus := env.get("CUDA_VISIBLE_DEVICES"):
        variables["SLURM_JOB_GPUS"] = gpus
    return variables
