"""Reads what a kubelet says of pods' memory and cpu."""

import re
from collections import Counter
from typing import NamedTuple

from mulligan.engine.pods.files import FILES_CONTAINER
from mulligan.engine.spec.pod import Json, table, tables
from mulligan.engine.spec.quantities import MEMORY, parse_stored

_WORKING_SET = re.compile(r"^container_memory_working_set_bytes\{(.*)\} (\d[\d.e+]*)", re.MULTILINE)
_CPU_SECONDS = re.compile(r"^container_cpu_usage_seconds_total\{(.*)\} (\d[\d.e+-]*) (\d+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_USED_AT_EVICTION = re.compile(r"Container (\S+) was using (\d+[KMGT]?i?),")


def metrics_url(node: Json) -> str | None:
    status = table(node, "status")
    address = next(
        (each["address"] for each in tables(status, "addresses") if each["type"] == "InternalIP"), ""
    )
    port = table(status, "daemonEndpoints", "kubeletEndpoint").get("Port")
    host = f"[{address}]" if ":" in address else address
    return f"https://{host}:{port}/metrics/resource" if address and port else None


def working_sets(metrics: str) -> Counter[str]:
    """Sum each pod's working set, by its key. The kubelet evicts by that: all memory but idle page cache."""
    used = Counter[str]()
    for written, value in _WORKING_SET.findall(metrics):
        if (labels := dict(_LABEL.findall(written))).get("container") != FILES_CONTAINER:
            used[f"{labels.get('namespace')}/{labels.get('pod')}"] += int(float(value))
    return used


class CpuReading(NamedTuple):
    """The cpu time of each of a pod's containers, and when the kubelet last measured any."""

    seconds: dict[str, float]
    at: float


def cpu_readings(metrics: str) -> dict[str, CpuReading]:
    readings: dict[str, CpuReading] = {}
    for written, value, milliseconds in _CPU_SECONDS.findall(metrics):
        if (labels := dict(_LABEL.findall(written))).get("container") != FILES_CONTAINER:
            seconds, at = readings.get(pod := f"{labels.get('namespace')}/{labels.get('pod')}", ({}, 0))
            own = {labels.get("container", ""): float(value)}
            readings[pod] = CpuReading(seconds | own, max(at, int(milliseconds) / 1000))
    return readings


def used_at_eviction(message: str) -> int | None:
    """Read a pod's use from an eviction for memory, else None. It names only containers over request."""
    if "low on resource: memory" not in message:
        return None
    return (
        sum(
            parse_stored(MEMORY, used)
            for name, used in _USED_AT_EVICTION.findall(message)
            if name != FILES_CONTAINER
        )
        or None
    )
