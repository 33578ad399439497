"""Asks the kubelets what our pods use.

It calls each kubelet itself. The API server's proxy would need `nodes/proxy`, which also lets its holder run
commands in any pod.
"""

import asyncio
import logging
from typing import NoReturn

from mulligan.activities.node.kubernetes.api import Api, ApiError
from mulligan.activities.node.kubernetes.cache import ClusterCache
from mulligan.activities.tasks import for_each
from mulligan.engine.pods.memory_use import metrics_url, working_sets
from mulligan.engine.spec.pod import table

_INTERVAL = 5.0

log = logging.getLogger(__name__)


async def keep_sampling(api: Api, cache: ClusterCache) -> NoReturn:
    failing: set[str] = set()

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
        for pod, used in working_sets(metrics).items():
            if pod in cache.listeners:
                cache.peaks[pod] = max(cache.peaks.get(pod, 0), used)

    while True:
        await asyncio.sleep(_INTERVAL)
        running = (pod for pod in cache.our_pods if table(pod, "status").get("phase") == "Running")
        await for_each({pod["spec"]["nodeName"] for pod in running}, sample)
