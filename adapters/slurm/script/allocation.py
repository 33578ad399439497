"""What a script's options add up to. Each of its nodes gets as much as the one with the most tasks needs."""

import math
from typing import NamedTuple

from mulligan.adapters.slurm.host_lists import compress_counts
from mulligan.adapters.slurm.script import values
from mulligan.adapters.slurm.script.options import Options
from mulligan.engine.spec.job import MOST_REPLICAS


class Allocation(NamedTuple):
    nodes: int
    # The most nodes that its options allow.
    most_nodes: int
    # These three are of each node. The memory is 0 for all that the node has, and None for the default.
    cpus: float
    gpus: int
    mebibytes: int | None
    # The kind of GPU, with the option that names it.
    gpu_kind: tuple[str, str] | None
    other_gres: list[values.Gres]
    variables: dict[str, object]


def allocation_of(options: Options, least_nodes: int = 1, whole_node: float | None = None) -> Allocation:
    """Add the options up. The pool may call for more nodes, and gives the cpus of a whole one."""
    per_task, per_gpu, least_cpus, asked_tasks, per_node, tasks_per_gpu = (
        options.parsed(name, values.positive)
        for name in (
            "cpus-per-task",
            "cpus-per-gpu",
            "mincpus",
            "ntasks",
            "ntasks-per-node",
            "ntasks-per-gpu",
        )
    )
    nodes, most_nodes = _nodes(options, least_nodes, asked_tasks, per_node)
    gres = options.parsed("gres", values.gres) or []
    wishes = {name: options.parsed(name, values.gpus) for name in ("gpus", "gpus-per-node", "gpus-per-task")}
    wishes["gres"] = next((each for each in gres if each.name == "gpu"), None)
    kinds = [(name, wish.kind) for name, wish in wishes.items() if wish and wish.kind]
    asked = {name: wish.amount if wish else 0 for name, wish in wishes.items()}
    gpus = max(
        math.ceil(asked["gpus"] / nodes),
        asked["gpus-per-node"],
        sum(each.amount for each in gres if each.name == "gpu"),
    )

    total = asked_tasks or nodes * (per_node or (tasks_per_gpu or 0) * gpus) or None
    tasks = [(total or nodes) // nodes + (node < (total or nodes) % nodes) for node in range(nodes)]
    gpus = max(
        gpus, tasks[0] * asked["gpus-per-task"], math.ceil(tasks[0] / tasks_per_gpu) if tasks_per_gpu else 0
    )
    sharing = [1] * nodes if "overcommit" in options else tasks
    cpus = [
        max(each * (per_task or 1), gpus * (per_gpu or 0), least_cpus or 1, int(whole_node or 0))
        for each in sharing
    ]
    if not total:
        tasks = [each // (per_task or 1) for each in cpus]

    shares = {"mem": 1, "mem-per-cpu": cpus[0], "mem-per-gpu": gpus}
    memory = {name: size for name in shares if (size := options.parsed(name, values.mebibytes)) is not None}
    if "mem-per-gpu" in memory and not gpus:
        options.refuse("mem-per-gpu", "the job has no GPUs. Use --mem.")
    variables = {
        "SLURM_CPUS_ON_NODE": cpus[0],
        "SLURM_JOB_CPUS_PER_NODE": compress_counts(cpus),
        "SLURM_TASKS_PER_NODE": compress_counts(tasks),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), total),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), nodes),
        "SLURM_NTASKS_PER_NODE": per_node,
        "SLURM_NTASKS_PER_GPU": tasks_per_gpu,
        "SLURM_CPUS_PER_TASK": per_task,
        "SLURM_CPUS_PER_GPU": per_gpu,
        "SLURM_DISTRIBUTION": options.text("distribution") or None,
        "SLURM_OVERCOMMIT": 1 if "overcommit" in options else None,
        "SLURM_GPUS_ON_NODE": gpus or None,
        "SLURM_GPUS": options.text("gpus") or None,
        "SLURM_GPUS_PER_NODE": options.text("gpus-per-node") or None,
        "SLURM_GPUS_PER_TASK": options.text("gpus-per-task") or None,
        "SLURM_MEM_PER_CPU": memory.get("mem-per-cpu"),
        "SLURM_MEM_PER_GPU": memory.get("mem-per-gpu"),
    }
    return Allocation(
        nodes=nodes,
        most_nodes=most_nodes,
        cpus=max(cpus[0], whole_node or 0),
        gpus=gpus,
        mebibytes=next((size * shares[name] for name, size in memory.items()), None),
        gpu_kind=kinds[0] if kinds else None,
        other_gres=[each for each in gres if each.name != "gpu"],
        variables={name: value for name, value in variables.items() if value is not None},
    )


def _nodes(options: Options, wanted: int, tasks: int | None, per_node: int | None) -> tuple[int, int]:
    """Return the number of nodes, and the most that there may be."""
    least, most = options.parsed("nodes", values.node_range) or (1, MOST_REPLICAS if tasks else 1)
    if tasks and tasks < least:
        options.warn(
            "nodes", f"can't run {tasks} processes on {least} nodes, so it gets {tasks}, as in Slurm."
        )
    least, most = min(least, tasks or least), min(most, tasks or most, MOST_REPLICAS)
    if tasks and per_node and (least := max(least, math.ceil(tasks / per_node))) > most:
        options.refuse("ntasks", f"with --ntasks-per-node, that takes {least} nodes, and it may have {most}.")
        return most, most
    return max(least, wanted), most
