"""What the agent knows of its cluster."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

from mulligan.activities.node.kubernetes.api import NODES, PODS, Api, ApiError
from mulligan.activities.node.kubernetes.informer import Informer, key_of
from mulligan.activities.tasks import for_each
from mulligan.engine.pods.manifest import OWNER_LABEL
from mulligan.engine.pods.memory_use import CpuReading, cpu_readings, metrics_url, working_sets
from mulligan.engine.pods.nodes import ForeignPod, essentials_of, foreign_pod_of, is_ready
from mulligan.engine.spec.pod import Json, table

_INTERVAL = 5.0

log = logging.getLogger(__name__)


class ClusterCache:
    def __init__(self, api: Api, owner: str, selector: str | None) -> None:
        self._owner = owner
        self._pods: Informer[Json | ForeignPod] = Informer(api, PODS, self._keep_pod, self._handle_pod)
        # All of them, since a node that leaves the selection has not gone, and its pods run on.
        self._nodes = Informer(api, NODES, essentials_of, self._handle_node)
        self._selection = Informer(api, NODES, lambda _: True, selector=selector) if selector else self._nodes
        self.informers: set[Informer[Any]] = {self._pods, self._nodes, self._selection}
        # What to call when a pod changes, by the pod's key.
        self.listeners: dict[str, Callable[[Json], None]] = {}
        # The most memory that each of our pods has been seen to use, by its key.
        self.peaks: dict[str, int] = {}
        # The latest sample of each, until its controller takes it.
        self.samples: dict[str, tuple[int, CpuReading | None]] = {}
        self.is_sampled = False
        self._unready_since: dict[str, float] = {}

    @property
    def revision(self) -> int:
        return sum(each.revision for each in self.informers)

    @property
    def seconds_out_of_touch(self) -> float:
        return max(each.seconds_out_of_touch for each in self.informers)

    @property
    def selected_nodes(self) -> dict[str, Json]:
        return {name: node for name, node in self._nodes.items.items() if name in self._selection.items}

    @property
    def foreign_pods(self) -> dict[str, list[ForeignPod]]:
        by_node = defaultdict(list)
        for each in self._pods.items.values():
            if isinstance(each, ForeignPod):
                by_node[each.node].append(each)
        return by_node

    @property
    def our_pods(self) -> list[Json]:
        return [each for each in self._pods.items.values() if isinstance(each, dict)]

    def our_pod(self, key: str) -> Json | None:
        return pod if isinstance(pod := self._pods.items.get(key), dict) else None

    def node(self, name: str) -> Json:
        return self._nodes.items.get(name, {})

    def seconds_unready(self, node: str) -> float:
        """Return how long a node has not been ready, or infinity if it has been deleted."""
        if node not in self._nodes.items:
            return float("inf")
        return time.monotonic() - self._unready_since[node] if node in self._unready_since else 0

    def _keep_pod(self, pod: Json) -> Json | ForeignPod | None:
        if table(pod, "metadata", "labels").get(OWNER_LABEL) != self._owner:
            return foreign_pod_of(pod)
        pod["metadata"].pop("managedFields", None)
        return pod

    def _handle_pod(self, pod: Json) -> None:
        if listener := self.listeners.get(key_of(pod)):
            listener(pod)

    def _handle_node(self, node: Json) -> None:
        if is_ready(node):
            self._unready_since.pop(key_of(node), None)
        else:
            self._unready_since.setdefault(key_of(node), time.monotonic())
            if self._nodes.has_listed.is_set():
                for deleted in self._unready_since.keys() - self._nodes.items.keys() - {key_of(node)}:
                    del self._unready_since[deleted]


async def keep_sampling(api: Api, cache: ClusterCache) -> NoReturn:
    """Ask each kubelet what our pods use. The API server's proxy would need a right to run any command."""
    failing: set[str] = set()
    cache.is_sampled = True

    async def sample(node: str) -> None:
        if not (url := metrics_url(cache.node(node))):
            return
        try:
            async with asyncio.timeout(_INTERVAL), api.stream("GET", url) as response:
                metrics = (await response.aread()).decode(errors="replace")
        except (ApiError, TimeoutError) as error:
            if node not in failing:
                log.warning("Pods on %s will have no peaks: %s failed: %r", node, url, error)
            failing.add(node)
            return
        failing.discard(node)
        cpu = cpu_readings(metrics)
        for pod, used in working_sets(metrics).items():
            if pod in cache.listeners:
                cache.peaks[pod] = max(cache.peaks.get(pod, 0), used)
                cache.samples[pod] = used, cpu.get(pod)

    while True:
        await asyncio.sleep(_INTERVAL)
        running = (pod for pod in cache.our_pods if table(pod, "status").get("phase") == "Running")
        await for_each({pod["spec"]["nodeName"] for pod in running}, sample)
