"""The environment of one attempt of a script."""

import time
from collections.abc import Mapping

from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE, StepSettings
from mulligan.adapters.slurm.job_ids import own_number

# What a login would give, and what Mulligan did.
_ALWAYS_KEPT = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "CUDA_VISIBLE_DEVICES")


def script_environment(env: Mapping[str, str], settings: StepSettings) -> dict[str, str]:
    only = settings.get("only_exports")
    kept = {
        name: value
        for name, value in env.items()
        if only is None or name in (*only, *_ALWAYS_KEPT) or name.startswith(("SLURM_", "MULLIGAN_"))
    }
    del kept[SETTINGS_VARIABLE]
    return kept | {name: str(value) for name, value in _of_this_attempt(env).items()}


def _of_this_attempt(env: Mapping[str, str]) -> dict[str, object]:
    job, node, now = env["MULLIGAN_JOB_ID"], env["MULLIGAN_NODE"], int(time.time())
    mebibytes = int(env["MULLIGAN_MEMORY_BYTES"]) >> 20
    variables: dict[str, object] = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), own_number(job)),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME"), node),
        "SLURM_JOB_START_TIME": now,
        "SLURM_MEM_PER_NODE": mebibytes,
    }
    for share, among in (
        ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"),
        ("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"),
    ):
        if share in env:
            variables[share] = mebibytes // int(env[among])
    if index := env.get("MULLIGAN_INDEX"):
        variables |= {"SLURM_ARRAY_JOB_ID": job.partition(".")[0], "SLURM_ARRAY_TASK_ID": index}
    if restarts := int(env["MULLIGAN_ATTEMPT"]) - 1:
        variables["SLURM_RESTART_COUNT"] = restarts
    if limit := env.get("MULLIGAN_TIME_LIMIT_SECONDS"):
        variables["SLURM_JOB_END_TIME"] = now + int(limit)
    if gpus := env.get("CUDA_VISIBLE_DEVICES"):
        variables["SLURM_JOB_GPUS"] = gpus
    return variables
