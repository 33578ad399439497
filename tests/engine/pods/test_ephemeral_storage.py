"""`disk` is a pod's `ephemeral-storage`."""

import json
from pathlib import Path

import pytest

from mulligan.engine.pods.manifest import manifest
from mulligan.engine.pods.nodes import foreign_pod_of, offer_of
from mulligan.engine.pods.outcome import read_pod
from mulligan.engine.spec.node import InCluster, NodeSpec
from support.pods import SITE, request_of
from support.specs import GI

LOW = "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9Gi. "
OVER = "Container main was using 30Gi, request is 1Gi, has larger consumption of ephemeral-storage. "


@pytest.mark.parametrize(
    ("fields", "sides"),
    [
        ("{image: x, resources: {disk: 1Gi}}", ["requests", "limits"]),
        ("{resources: {disk: 1Gi}, podSpec: {containers: [{image: x}]}}", ["limits"]),
        ("podSpec: {containers: [{image: x, resources: {limits: {ephemeral-storage: 1Gi}}}]}", ["limits"]),
        (
            "podSpec: {containers: [{image: x, resources: {requests: {ephemeral-storage: 1Gi}}}]}",
            ["requests"],
        ),
    ],
)
def test_a_pods_disk_is_booked_and_grows_where_it_was_written(fields, sides):
    request = request_of(fields)
    assert request.resources["disk"] == GI
    [main] = manifest(request.but(resources=request.resources | {"disk": 2 * GI}), SITE)["spec"]["containers"]
    assert {
        (side, name): figure
        for side, figures in main["resources"].items()
        for name, figure in figures.items()
        if name not in ("cpu", "memory")
    } == {(side, "ephemeral-storage"): "2Gi" for side in sides}


def test_a_clusters_node_offers_its_ephemeral_storage_less_other_pods():
    container = {"resources": {"requests": {"ephemeral-storage": "3Gi"}}}
    foreign = foreign_pod_of({"metadata": {}, "spec": {"nodeName": "a", "containers": [container]}})
    node = {"status": {"allocatable": {"ephemeral-storage": "10Gi"}}}
    assert (
        offer_of(node, [foreign], NodeSpec(name="a", cluster=InCluster(name="k"))).offered["disk"] == 7 * GI
    )


@pytest.mark.parametrize(
    ("message", "resources", "ending"),
    [
        ('Container main exceeded its local ephemeral storage limit "1Gi". ', "{disk: 1Gi}", "disk"),
        (LOW, "{disk: 1Gi}", "disk-full"),
        (LOW + OVER, "{disk: 1Gi}", "evicted"),
        (LOW, "{}", "evicted"),
    ],
)
def test_an_eviction_for_disk_is_free_only_for_a_pod_within_its_request(message, resources, ending):
    pod = json.loads((Path(__file__).with_name("reported") / "evicted.json").read_text())
    pod["status"]["message"] = message
    assert read_pod(pod, request_of(f"{{image: x, resources: {resources}}}"), 0, 1).ending == ending
