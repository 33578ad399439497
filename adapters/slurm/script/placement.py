"""Fits the names of another cluster to this pool: its accounts, partitions, features, nodes and resources.

A name that this pool does not use at all gets a warning, so that a script from elsewhere runs unedited.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from mulligan.adapters.slurm.host_lists import compress_hosts
from mulligan.adapters.slurm.script import values
from mulligan.adapters.slurm.script.allocation import Allocation, allocation_of
from mulligan.adapters.slurm.script.options import Options
from mulligan.client import PoolLayout
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.spec.job import MOST_NAMED_NODES
from mulligan.engine.spec.quantities import (
    CPU,
    DISK,
    GPU,
    MEMORY,
    Amounts,
    describe_amount,
    describe_amounts,
    is_size,
)
from mulligan.engine.words import count

PARTITION_LABEL = "partition"
_EVERY_NODE = "default"
_SET_OF_A_PARTITION = re.compile(r"(.+)/[0-9a-f]{8}")

Sizes = Mapping[str, Amounts]


def new_job_set(partition: str) -> str:
    return f"{partition[:40]}/{os.urandom(4).hex()}"


def partition_of(job_set: str | None) -> str:
    """Read the partition that a job asked for from its job set's name, which every list of jobs has."""
    parts = _SET_OF_A_PARTITION.fullmatch(job_set or "")
    return parts[1] if parts else _EVERY_NODE


def default_partition(labels: Iterable[Mapping[str, str]]) -> str:
    """Name the partition of a job that asks for none, which has every node."""
    names = {each.get(PARTITION_LABEL, _EVERY_NODE) for each in labels}
    return names.pop() if len(names) == 1 else _EVERY_NODE


def needs_layout(options: Options, allocation: Allocation) -> bool:
    named = ("account", "partition", "constraint", "nodelist", "exclude", "exclusive", "test-only")
    is_sized_by_nodes = allocation.mebibytes == 0 or allocation.nodes > 1
    return (
        any(each in options for each in named)
        or is_sized_by_nodes
        or bool(allocation.gpu_kind or allocation.other_gres)
    )


class ScriptPlacement(NamedTuple):
    """A job's place in a pool. With the defaults, nothing is known of that."""

    allocation: Allocation
    partition: str = _EVERY_NODE
    queue: str | None = None
    selector: Mapping[str, str] = MappingProxyType({})
    resources: Mapping[str, int] = MappingProxyType({})
    nodes: Sequence[str] = ()
    excluded: Sequence[str] = ()
    one_per_node: bool = False
    # The nodes that could hold it, and if there are too few, what they lack.
    hosts: Sequence[str] = ()
    lack: str = ""


def place(options: Options, allocation: Allocation, layout: PoolLayout) -> ScriptPlacement:
    queue = options.text("account") or None
    if queue and queue not in layout.queues:
        options.warn("account", f"the pool has no queue {queue!r}, so it has no effect.")
        queue = None
    partition = options.text("partition") or default_partition(layout.node_labels.values())
    selector = _partition_label(options, layout) if options.text("partition") else {}
    for alternatives in options.parsed("constraint", features) or ():
        label = _feature_label(options, "constraint", alternatives, layout)
        if any(selector.get(key, value) != value for key, value in label.items()):
            options.refuse("constraint", f"a node has only one {next(iter(label))}.")
        selector |= label
    if allocation.gpu_kind:
        option, kind = allocation.gpu_kind
        selector |= _feature_label(options, option, [kind], layout)
    resources = {
        each.name: each.amount
        for each in allocation.other_gres
        if _is_offered(each.name, each.amount, layout)
    }
    if lacking := [each.name for each in allocation.other_gres if each.name not in resources]:
        options.warn("gres", f"no node has {', '.join(lacking)}, so that has no effect.")
    named, excluded = (_known_nodes(options, option, layout) for option in ("nodelist", "exclude"))
    sizes = {
        name: amounts
        for name, amounts in layout.node_resources.items()
        if selector.items() <= layout.node_labels[name].items() and name not in excluded
    }
    if named:
        # In Slurm the list is what a job must have, and it may get others besides.
        allocation = (
            allocation_of(options, len(named))
            if len(named) > allocation.nodes and "nodes" not in options
            else allocation
        )
        if len(named) < allocation.nodes:
            options.refuse("nodelist", f"name all of the job's {allocation.nodes} nodes, or none.")
        sizes = {name: amounts for name, amounts in sizes.items() if name in named}
    allocation, hosts, too_large = _sized(options, allocation, sizes)
    lack = "" if _holds(allocation, hosts, sizes) else _lack(allocation, sizes)
    if hosts and not lack and len(hosts) < allocation.nodes:
        options.warnings.append(
            f"the pool has {count(len(hosts), 'node')} for it, so its {allocation.nodes} share."
        )
    return ScriptPlacement(
        allocation=allocation,
        partition=partition,
        queue=queue,
        selector=selector,
        resources=resources,
        nodes=named,
        excluded=[*excluded, *too_large][:MOST_NAMED_NODES],
        one_per_node=allocation.nodes > 1 and not 0 < len(hosts) < allocation.nodes,
        hosts=hosts,
        lack=lack,
    )


def _is_offered(resource: str, amount: int, layout: PoolLayout) -> bool:
    """Whether some node has a resource. A disk in bytes is no offer of a `disk` that is counted."""
    if resource != DISK or is_size(DISK, amount):
        return resource in layout.resources
    return any(
        each.get(DISK, 0) > 0 and not is_size(DISK, each[DISK]) for each in layout.node_resources.values()
    )


def _known_nodes(options: Options, option: str, layout: PoolLayout) -> list[str]:
    """Find the pool's nodes in a list. A short name stands for a node's full one."""
    listed = dict.fromkeys(options.parsed(option, values.hosts) or ())
    known = [name for name in layout.node_labels if name in listed or name.partition(".")[0] in listed]
    if unknown := [
        each for each in listed if each not in {*known, *(name.partition(".")[0] for name in known)}
    ]:
        options.warn(option, f"the pool has no node {compress_hosts(unknown)[:100]}, so that has no effect.")
    return known


def _asked(allocation: Allocation) -> Amounts:
    return {
        CPU: round(allocation.cpus * 1000),
        MEMORY: (allocation.mebibytes or 0) << 20,
        GPU: allocation.gpus,
    }


def _hosts(allocation: Allocation, sizes: Sizes) -> list[str]:
    return [name for name, amounts in sizes.items() if copies(_asked(allocation), amounts)]


def _holds(allocation: Allocation, hosts: Sequence[str], sizes: Sizes) -> bool:
    return not sizes or sum(copies(_asked(allocation), sizes[each]) for each in hosts) >= allocation.nodes


def _sized(options: Options, allocation: Allocation, sizes: Sizes) -> tuple[Allocation, list[str], list[str]]:
    """Size a job by the nodes. Return it, the nodes that can hold it, and those too large to be its alone."""
    counts = range(allocation.nodes, min(allocation.most_nodes, len(sizes)) + 1)
    spread = (allocation_of(options, each) for each in counts)
    allocation = next((each for each in spread if len(_hosts(each, sizes)) >= each.nodes), allocation)
    hosts, too_large = _hosts(allocation, sizes), []
    is_exclusive = "exclusive" in options and options.text("exclusive").lower() not in ("user", "mcs")
    for option in ("exclusive" if is_exclusive else None, _memory_option(options, allocation)):
        if option and not sizes:
            options.refuse(
                option, "the pool has no node yet whose size it could take. Write what the job needs."
            )
    if is_exclusive and hosts:
        kinds = Counter(sizes[each][CPU] for each in hosts)
        cpu = min(kinds, key=lambda each: (-kinds[each], each))
        allocation = allocation_of(options, allocation.nodes, cpu / 1000)
        too_large = [each for each in hosts if sizes[each][CPU] > cpu]
        hosts = [each for each in _hosts(allocation, sizes) if each not in too_large]
    if allocation.mebibytes == 0 and hosts:
        allocation = allocation._replace(mebibytes=min(sizes[each][MEMORY] for each in hosts) >> 20)
    return allocation, hosts, too_large


def _memory_option(options: Options, allocation: Allocation) -> str | None:
    given = (each for each in ("mem", "mem-per-cpu", "mem-per-gpu") if each in options)
    return next(given) if allocation.mebibytes == 0 else None


def _lack(allocation: Allocation, sizes: Sizes) -> str:
    asked = {name: amount for name, amount in _asked(allocation).items() if amount}
    beyond = [name for name in asked if all(asked[name] > each.get(name, 0) for each in sizes.values())]
    if beyond:
        return f"no node has {' or '.join(describe_amount(name, asked[name]) for name in beyond)}"
    return f"the pool lacks {count(allocation.nodes, 'node')} with {describe_amounts(asked)}"


def features(text: str) -> list[list[str]]:
    """Parse a constraint into lists of alternatives. A node needs one feature of each list."""
    if not re.fullmatch(r"[\w./=&|,()-]*", text := text.replace(" ", "")):
        raise ValueError("brackets and counts are for several nodes. Write features joined by & or |.")
    groups = list(filter(None, re.split("[&,]", text)))
    if len(groups) > 1 and not all(re.fullmatch(r"[^|()]+|\([^()]+\)", each) for each in groups):
        raise ValueError("write each group of alternatives in parentheses, as in (a|b)&c.")
    return [each.strip("()").split("|") for each in groups]


def _partition_label(options: Options, layout: PoolLayout) -> dict[str, str]:
    known = {labels[PARTITION_LABEL] for labels in layout.node_labels.values() if PARTITION_LABEL in labels}
    usable = [each for each in options.text("partition").split(",") if each in known]
    if options.text("partition") == _EVERY_NODE and not usable:
        return {}
    if not known:
        options.warn("partition", f"no node has the label `{PARTITION_LABEL}`, so it has no effect.")
    elif not usable:
        options.refuse("partition", f"no node is in it. The pool has {', '.join(sorted(known)[:30])}.")
    elif len(usable) > 1:
        options.warn("partition", f"a job has one, so it gets {usable[0]}.")
    return {PARTITION_LABEL: usable[0]} if usable else {}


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
