"""What this machine offers a node."""

import os
from pathlib import Path

import psutil

from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import CPU, GPU, MEBIBYTE, MEMORY
from mulligan.worker.supervisor.cgroups import find_cgroup_parent


def with_machine_defaults(spec: NodeSpec) -> NodeSpec:
    """A node that declares no resources gets the machine's GPUs too."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    found = {CPU: cpus * 1000, MEMORY: psutil.virtual_memory().total // MEBIBYTE * MEBIBYTE}
    if not spec.resources and (gpus := _gpu_count()):
        found[GPU] = gpus
    return spec.but(resources=dict(sorted((found | spec.resources).items())))


def _gpu_count() -> int:
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return present if visible is None else min(present, len([each for each in visible.split(",") if each]))


def cgroup_parent(*also_ours: int) -> str | None:
    """None means that only the watchdog can enforce memory limits."""
    ours = [os.getpid(), *also_ours, *(child.pid for child in psutil.Process().children(recursive=True))]
    parent = find_cgroup_parent(ours)
    return str(parent) if parent else None
