"""What a script's options add up to, on one node."""

from typing import NamedTuple

from mulligan.adapters.slurm.script import values
from mulligan.adapters.slurm.script.options import Options


class Allocation(NamedTuple):
    tasks: int
    cpus: int
    gpus: int
    mebibytes: int | None
    # The kind of GPU, with the option that names it.
    gpu_kind: tuple[str, str] | None
    other_gres: list[values.Gres]
    variables: dict[str, object]


def allocation_of(options: Options) -> Allocation:
    options.parsed("nodes", values.one_node)
    by_option = {name: options.parsed(name, values.positive) for name in ("ntasks", "ntasks-per-node")}
    tasks = by_option["ntasks"] or by_option["ntasks-per-node"] or 1
    if tasks > (by_option["ntasks-per-node"] or tasks):
        options.refuse("ntasks", "with --ntasks-per-node, that takes several nodes. A script runs on one.")

    gres = options.parsed("gres", values.gres) or []
    wishes = {name: options.parsed(name, values.gpus) for name in ("gpus", "gpus-per-node", "gpus-per-task")}
    amounts = {
        name: wish.amount * (tasks if name == "gpus-per-task" else 1) for name, wish in wishes.items() if wish
    }
    gpus = max([*amounts.values(), sum(each.amount for each in gres if each.name == "gpu")])
    wishes["gres"] = next((each for each in gres if each.name == "gpu"), None)
    kinds = [(name, wish.kind) for name, wish in wishes.items() if wish and wish.kind]

    per_task, per_gpu, least = (
        options.parsed(name, values.positive) for name in ("cpus-per-task", "cpus-per-gpu", "mincpus")
    )
    cpus = max(tasks * (per_task or 1), gpus * (per_gpu or 0), least or 1)
    shares = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    memory = {name: size for name in shares if (size := options.parsed(name, values.mebibytes))}
    if "mem-per-gpu" in memory and not gpus:
        options.refuse("mem-per-gpu", "the job has no GPUs. Use --mem.")

    variables = {
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"), tasks),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), 1),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), 0),
        "SLURM_NTASKS_PER_NODE": by_option["ntasks-per-node"],
        "SLURM_CPUS_PER_TASK": per_task,
        "SLURM_CPUS_PER_GPU": per_gpu,
        "SLURM_GPUS_ON_NODE": gpus or None,
        "SLURM_GPUS": options.text("gpus") or None,
        "SLURM_GPUS_PER_NODE": options.text("gpus-per-node") or None,
        "SLURM_GPUS_PER_TASK": options.text("gpus-per-task") or None,
        "SLURM_MEM_PER_CPU": memory.get("mem-per-cpu"),
        "SLURM_MEM_PER_GPU": memory.get("mem-per-gpu"),
    }
    return Allocation(
        tasks=tasks,
        cpus=cpus,
        gpus=gpus,
        mebibytes=next((size * shares[name] for name, size in memory.items()), None),
        gpu_kind=kinds[0] if kinds else None,
        other_gres=[each for each in gres if each.name != "gpu"],
        variables={name: value for name, value in variables.items() if value is not None},
    )
