"""Where a step's tasks go among its job's nodes, and which cpus and GPUs they hold there."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple, TypedDict

from mulligan.adapters.slurm.host_lists import expand_counts, expand_hosts
from mulligan.engine.errors import InputError

_MOST_TASKS_ON_A_NODE = 512


class Hold(TypedDict):
    """What a step holds on one node."""

    node: int
    tasks: int
    cpus: int
    # Positions among the job's GPUs there.
    gpus: list[int]


class JobNodes(NamedTuple):
    hosts: list[str]
    cpus: list[int]
    tasks: list[int]
    gpus: int
    # The job's own variables.
    env: Mapping[str, str]

    @classmethod
    def of(cls, hosts: list[str], env: Mapping[str, str]) -> "JobNodes":
        cpus, tasks = (
            expand_counts(env[name]) for name in ("SLURM_JOB_CPUS_PER_NODE", "SLURM_TASKS_PER_NODE")
        )
        return cls(hosts, cpus, tasks, int(env.get("SLURM_GPUS_ON_NODE", 0)), env)


def count_in(given: Mapping[str, str], name: str, least: int = 1) -> int | None:
    """Read a count. It may follow a GPU's type, or begin a range."""
    if name not in given:
        return None
    found = re.fullmatch(r"(?:[\w.-]+:)?([0-9]{1,9})(?:-[0-9]{1,9})?", given[name])
    if not found or int(found[1]) < least:
        raise InputError(
            f"{'--' * name.islower()}{name}: found {given[name][:60]!r}. Write a whole number from {least}."
        )
    return int(found[1])


class StepPlan:
    def __init__(self, job: JobNodes, given: Mapping[str, str], env: Mapping[str, str]) -> None:
        """Size a step by its options, and else by the caller's variables. Raise if it could never run."""
        self._job, self._given = job, given
        self.warnings: list[str] = []
        self._size(env)
        named, excluded = (self._nodes_of(given.get(name, "")) for name in ("nodelist", "exclude"))
        others = range(count_in(given, "relative", 0) or 0, len(job.hosts))
        # A step keeps to the nodes that it names, and has all of them if they are too few.
        self._needed = named if len(named) < self._nodes else []
        self._open = named + [
            node for node in others if len(named) < self._nodes and node not in (*named, *excluded)
        ]
        self.cpus_per_task = count_in(given, "cpus-per-task")
        if len(self._open) < self._nodes:
            raise self._refusal("Requested node configuration is not available")
        if not self.place([]):
            lacks_gpus = self._gpus_for(math.ceil(self.tasks / self._nodes)) > job.gpus
            raise self._refusal(
                "Invalid generic resource (gres) specification"
                if lacks_gpus
                else "More processors requested than permitted"
            )

    def _size(self, env: Mapping[str, str]) -> None:
        """Count the step's nodes and tasks. As in Slurm, the job's tasks win over a count for a node."""
        given, allocated = self._given, len(self._job.hosts)
        fewest = count_in(given, "nodes") or count_in(env, "SLURM_JOB_NUM_NODES") or allocated
        if fewest > allocated:
            raise InputError(f"Only allocated {allocated} nodes asked for {fewest}")
        most = re.search("-([0-9]+)$", given.get("nodes", ""))
        nodes = max(fewest, min(int(most[1]), allocated)) if most else fewest
        self._per_node = count_in(given, "ntasks-per-node")
        on_each = (
            self._per_node
            or (count_in(given, "ntasks-per-gpu") or 0) * self._job.gpus
            or count_in(env, "SLURM_NTASKS_PER_NODE")
            or 1
        )
        of_job = count_in(env, "SLURM_NTASKS") or count_in(env, "SLURM_NPROCS")
        self.tasks = count_in(given, "ntasks") or of_job or on_each * nodes
        self._nodes = min(nodes, self.tasks)
        if self.tasks < fewest:
            self.warnings.append(
                f"can't run {self.tasks} processes on {nodes} nodes, setting nnodes to {self.tasks}"
            )
        if self._per_node and self.tasks > self._per_node * nodes:
            self.warnings.append(
                f"--ntasks-per-node is ignored, since the step has {self.tasks} tasks. Give --ntasks too."
            )
            self._per_node = None

    def _refusal(self, why: str) -> InputError:
        return InputError(f"Unable to create step for job {self._job.env['SLURM_JOB_ID']}: {why}")

    def _nodes_of(self, listed: str) -> list[int]:
        """Find the job's nodes on some hosts. One host may have several."""
        hosts = expand_hosts(listed)
        names = [{each, each.partition(".")[0]} for each in self._job.hosts]
        if not set(hosts) <= set().union(*names):
            raise self._refusal("Requested node configuration is not available")
        return [node for node, own in enumerate(names) if not own.isdisjoint(hosts)]

    def place(self, held: Sequence[Hold]) -> list[Hold] | None:
        """Choose the step's nodes beside what other steps hold, or return None if it has to wait."""
        free = {
            node: self._job.cpus[node] - sum(each["cpus"] for each in held if each["node"] == node)
            for node in self._open
        }
        idle = {
            node: sorted(
                set(range(self._job.gpus)).difference(
                    *(each["gpus"] for each in held if each["node"] == node)
                )
            )
            for node in self._open
        }
        usable = [
            node for node in self._open if self._fits(1, self.cpus_per_task or 1, free[node], len(idle[node]))
        ]
        if not set(self._needed) <= set(usable):
            return None
        for choice in (usable, sorted(usable, key=lambda node: (node not in self._needed, -free[node]))):
            if len(choice) >= self._nodes and (
                counts := self._share_out(sorted(choice[: self._nodes]), free, idle)
            ):
                return [
                    Hold(
                        node=node,
                        tasks=tasks,
                        cpus=tasks * self.share(node, tasks),
                        gpus=idle[node][: self._gpus_for(tasks)],
                    )
                    for node, tasks in counts.items()
                ]
        return None

    def _share_out(
        self, nodes: list[int], free: dict[int, int], idle: dict[int, list[int]]
    ) -> dict[int, int]:
        """Give the nodes tasks in turn, as far as they have room. Return none if some are left over."""
        counts = dict.fromkeys(nodes, 0)
        turns, misses, left = cycle(nodes), 0, self.tasks
        while left and misses < len(nodes):
            node, misses = next(turns), misses + 1
            if self._fits(counts[node] + 1, self.cpus_per_task or 1, free[node], len(idle[node])):
                counts[node], misses, left = counts[node] + 1, 0, left - 1
        is_held_up = any(
            not self._fits(tasks, self.share(node, tasks), free[node], len(idle[node]))
            for node, tasks in counts.items()
        )
        return {} if left or is_held_up else counts

    def _fits(self, tasks: int, each: int, cpus: int, gpus: int) -> bool:
        has_cpus = "overcommit" in self._given or tasks * each <= cpus
        return (
            has_cpus and tasks <= (self._per_node or _MOST_TASKS_ON_A_NODE) and self._gpus_for(tasks) <= gpus
        )

    def share(self, node: int, tasks: int) -> int:
        """Return the cpus of each task, when a node has so many of the step's."""
        if self.cpus_per_task:
            return self.cpus_per_task
        job, is_exact = self._job, "exact" in self._given or "exclusive" in self._given
        among = max(tasks, job.tasks[node] if "SLURM_NTASKS" in job.env else 1)
        most = count_in(job.env, "SLURM_CPUS_PER_TASK") or (1 if is_exact else job.cpus[node])
        return max(min(job.cpus[node] // among, most), 1)

    @property
    def gpus_per_task(self) -> int | None:
        if {"gres", "gpus", "gpus-per-node"} & self._given.keys():
            return count_in(self._given, "gpus-per-task")
        return count_in(self._given, "gpus-per-task") or count_in(self._job.env, "SLURM_GPUS_PER_TASK")

    @property
    def names_gpus(self) -> bool:
        return bool(self._job.gpus and (self._gpus_for(1) or {"gres", "gpus"} & self._given.keys()))

    def _gpus_for(self, tasks: int) -> int:
        """Return the GPUs that so many tasks hold on a node. A step that names none shares them all."""
        gres = re.search(
            r"(?:^|,)(?:gres[:/])?gpu(?::[a-zA-Z][\w.-]*)?(?::([0-9]{1,9}))?(?:,|$)",
            self._given.get("gres", ""),
        )
        return (
            tasks * (self.gpus_per_task or 0)
            or count_in(self._given, "gpus-per-node")
            or math.ceil((count_in(self._given, "gpus", 0) or 0) / self._nodes)
            or (int(gres[1] or 1) if gres else 0)
        )

    def numbers(self, holds: Sequence[Hold]) -> list[list[int]]:
        """Return the numbers of the tasks on each node: in blocks, or in turns of one or of a plane."""
        places = [(turn, at) for at, hold in enumerate(holds) for turn in range(hold["tasks"])]
        if in_turns := re.match("cyclic|plane=([1-9][0-9]{0,8})", self._given.get("distribution", "")):
            places.sort(key=lambda place: (place[0] // int(in_turns[1] or 1), place[1]))
        return [[number for number, (_, each) in enumerate(places) if each == at] for at in range(len(holds))]
