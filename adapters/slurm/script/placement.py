"""Fits the names of another cluster to this pool: its accounts, partitions, features, nodes and resources.

A name that this pool does not use at all gets a warning, so that a script from elsewhere runs unedited.
"""

import os
import re
from dataclasses import replace

from mulligan.adapters.slurm.script import values
from mulligan.adapters.slurm.script.allocation import Allocation
from mulligan.adapters.slurm.script.options import Options
from mulligan.client import Job, PoolLayout
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, describe_amount

_PARTITION_LABEL = "partition"
_SET_OF_A_PARTITION = re.compile(r"(.+)/[0-9a-f]{8}")


def new_job_set(partition: str = "default") -> str:
    return f"{partition[:40]}/{os.urandom(4).hex()}"


def partition_of(job_set: str | None) -> str:
    """Read the partition that a job asked for from its job set's name, which every list of jobs has."""
    parts = _SET_OF_A_PARTITION.fullmatch(job_set or "")
    return parts[1] if parts else "default"


def needs_layout(options: Options, allocation: Allocation) -> bool:
    named = ("account", "partition", "constraint", "nodelist", "exclude")
    return any(map(options.text, named)) or bool(allocation.gpu_kind or allocation.other_gres)


def placed(job: Job, options: Options, allocation: Allocation, layout: PoolLayout) -> Job:
    if account := options.text("account"):
        if account in layout.queues:
            job = replace(job, queue=account)
        else:
            options.warn("account", f"the pool has no queue {account!r}, so it has no effect.")
    selector: dict[str, str] = {}
    if partition := options.text("partition"):
        job = replace(job, job_set_id=new_job_set(partition))
        selector |= _partition_label(options, layout)
    for alternatives in options.parsed("constraint", features) or ():
        label = _feature_label(options, "constraint", alternatives, layout)
        if any(selector.get(key, value) != value for key, value in label.items()):
            options.refuse("constraint", f"a node has only one {next(iter(label))}.")
        selector |= label
    if allocation.gpu_kind:
        option, kind = allocation.gpu_kind
        selector |= _feature_label(options, option, [kind], layout)
    for option in filter(options.text, ("nodelist", "exclude")):
        if any(map(values.host_names(options.text(option)).fullmatch, layout.node_labels)):
            options.refuse(option, "Mulligan picks nodes by label. Label them, and use --constraint.")
        else:
            options.warn(option, "the pool has no such node, so it has no effect.")
    resources = {each.name: each.amount for each in allocation.other_gres if each.name in layout.resources}
    if lacking := [each.name for each in allocation.other_gres if each.name not in resources]:
        options.warn("gres", f"no node has {', '.join(lacking)}, so that has no effect.")
    return replace(job, node_selector=selector, resources=resources)


def excess(allocation: Allocation, layout: PoolLayout) -> str:
    """Say what an allocation asks for beyond the most that any node has."""
    asked = {CPU: allocation.cpus * 1000, MEMORY: (allocation.mebibytes or 0) << 20, GPU: allocation.gpus}
    beyond = (
        name
        for name, amount in asked.items()
        if layout.node_labels and amount > layout.resources.get(name, 0)
    )
    return " or ".join(describe_amount(name, asked[name]) for name in beyond)


def features(text: str) -> list[list[str]]:
    """Parse a constraint into lists of alternatives. A node needs one feature of each list."""
    if not re.fullmatch(r"[\w./=&|,()-]*", text := text.replace(" ", "")):
        raise ValueError("brackets and counts are for several nodes. Write features joined by & or |.")
    groups = list(filter(None, re.split("[&,]", text)))
    if len(groups) > 1 and not all(re.fullmatch(r"[^|()]+|\([^()]+\)", each) for each in groups):
        raise ValueError("write each group of alternatives in parentheses, as in (a|b)&c.")
    return [each.strip("()").split("|") for each in groups]


def _partition_label(options: Options, layout: PoolLayout) -> dict[str, str]:
    known = {labels[_PARTITION_LABEL] for labels in layout.node_labels.values() if _PARTITION_LABEL in labels}
    usable = [each for each in options.text("partition").split(",") if each in known]
    if not known:
        options.warn("partition", f"no node has the label `{_PARTITION_LABEL}`, so it has no effect.")
    elif not usable:
        options.refuse("partition", f"no node is in it. The pool has {', '.join(sorted(known)[:30])}.")
    elif len(usable) > 1:
        options.warn("partition", f"a job has one, so it gets {usable[0]}.")
    return {_PARTITION_LABEL: usable[0]} if usable else {}


def _feature_label(
    options: Options, option: str, alternatives: list[str], layout: PoolLayout
) -> dict[str, str]:
    """Choose a label for one of the alternatives. A feature is a label's key, its value, or KEY=VALUE."""
    labels = sorted({pair for each in layout.node_labels.values() for pair in each.items()})
    usable = []
    for feature in alternatives:
        key, is_pair, value = feature.partition("=")
        matching = (pair for pair in labels if feature in pair and pair[1].lower() != "false")
        if label := (key, value) if is_pair else next(matching, None):
            usable.append(label)
    if not usable:
        options.warn(option, f"no node has the label {' or '.join(alternatives)}, so that has no effect.")
    elif len(usable) > 1:
        options.warn(option, f"a job cannot have alternatives, so it gets {'='.join(usable[0])}.")
    return dict(usable[:1])
