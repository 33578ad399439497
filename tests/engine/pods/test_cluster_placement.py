"""What the pool knows of a cluster's nodes and their agent, and what it learns from pods."""

import pytest

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_params
from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.learning.template import Template
from mulligan.engine.pods.manifest import manifest
from mulligan.engine.pods.memory_use import working_sets
from mulligan.engine.pods.nodes import ForeignPod, offer_of
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.node import InCluster, NodeSpec
from support.fleets import SchedulerRig
from support.pods import SITE, request_of
from support.specs import GI, MI, load


def cluster_node(name, taint=None, foreign=0, **agent):
    node = {
        "spec": {"taints": [{"key": taint, "value": "present", "effect": "NoSchedule"}] if taint else []},
        "status": {"allocatable": {"cpu": "64", "memory": "64Gi", "pods": "3", "nvidia.com/gpu": "1"}},
    }
    base = NodeSpec(name=name, cluster=InCluster(name=name, **agent))
    return offer_of(node, [ForeignPod(name, {}, is_permanent=True)] * foreign, base)


def shape_of(fields, **changes):
    return first_params(Envelope(spec=request_of(fields).spec.but(**changes))).shape


def test_a_taint_that_is_named_for_a_resource_admits_only_the_pods_that_ask_for_it():
    rig, wanting = (
        SchedulerRig([cluster_node("a", taint="nvidia.com/gpu")]),
        "{image: x, resources: {gpu: 1}}",
    )
    rig.submit("gpu", shape_of(wanting))
    rig.submit("plain", shape_of("image: x"))
    assert rig.place() == ["gpu"] and "has the taint nvidia.com/gpu" in rig.why("plain")["never-fits"]
    tolerations = manifest(request_of(wanting), SITE)["spec"]["tolerations"]
    assert {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"} in tolerations


@pytest.mark.parametrize(
    ("fields", "changes", "lack"),
    [
        ("{image: x, namespace: team}", {}, "--namespace team"),
        (
            "podSpec: {containers: [{image: x, securityContext: {privileged: true}}], hostNetwork: true}",
            {},
            "--allow host-namespaces --allow privileged",
        ),
        (
            "{image: x, annotations: {container.apparmor.security.beta.kubernetes.io/main: unconfined}}",
            {},
            "--allow privileged",
        ),
        ("{image: x, outputs: [a]}", {"store": "s3://b"}, "--store-image"),
    ],
)
def test_a_job_goes_only_to_an_agent_that_allows_it(fields, changes, lack):
    rig = SchedulerRig([cluster_node("strict", namespaces=("jobs",), privileges=())])
    rig.submit("job", shape_of(fields, **changes))
    rig.submit("modest", shape_of("podSpec: {containers: [{image: x}], hostNetwork: false}"))
    assert rig.place() == ["modest"] and f"has an agent without {lack}" in rig.why("job")["never-fits"]
    allowing = {
        "namespaces": ("team",),
        "privileges": ("host-namespaces", "privileged"),
        "can_use_store": True,
    }
    rig.scheduler.set_node("open", cluster_node("open", **allowing))
    assert rig.place() == ["job"] and rig.scheduler.bookings["job"].placements[0].node == "open"


def test_a_node_takes_no_more_than_its_limit_of_pods_with_other_peoples():
    rig = SchedulerRig([cluster_node("a", foreign=1)])
    for job, seconds in {"first": 600, "second": 10**6, "third": 1}.items():
        rig.submit(job, shape_of("image: x"), seconds)
    assert rig.place() == ["first", "second"] and "limit of pods" in rig.why("third")["no-room"]
    rig.run(599)
    assert "third" not in rig.started
    rig.run(5)
    assert "third" in rig.started


def test_a_pod_is_kept_from_autoscalers_unless_it_says_otherwise_and_cannot_take_our_labels():
    fields = """{image: x, labels: {team: a, mulligan/attempt: "9"},
      annotations: {karpenter.sh/do-not-disrupt: "false", id: "{JobId}", armadaproject.io/other: b}}"""
    metadata = manifest(request_of(fields), SITE)["metadata"]
    assert (metadata["labels"]["team"], metadata["labels"]["mulligan/attempt"]) == ("a", "1")
    assert {
        key: value for key, value in metadata["annotations"].items() if not key.startswith("mulligan/")
    } == {
        "karpenter.sh/do-not-disrupt": "false",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "id": "j",
    }
    assert len(load("jobs: [{command: x, labels: {a: b}, annotations: {c: d}}]").warnings) == 2


@pytest.mark.parametrize(
    "fields",
    [
        "{image: x, resources: {memory: 1Gi}}",
        "podSpec: {containers: [{image: x, resources: {requests: {memory: 9Mi}, limits: {memory: 1Gi}}}]}",
    ],
)
def test_an_elastic_pods_request_is_its_booking_and_its_limit_is_the_limit(fields):
    terms = GrowthTerms(request=GI, booking=100 * MI, ceiling=8 * GI, settle_after=60)
    [main] = manifest(request_of(fields, growth=terms), SITE)["spec"]["containers"]
    assert [main["resources"][side]["memory"] for side in ("requests", "limits")] == ["100Mi", "8Gi"]


@pytest.mark.parametrize("may_miss_peak", [True, False])
def test_a_sample_that_may_have_missed_the_peak_lowers_a_booking_and_never_a_limit(may_miss_peak):
    template = Template("q", "t")
    report = AttemptReport(queue="q", template="t", attempt=1, result="Succeeded", finished_at=1, seconds=60, request=GI,
                           peak=100 * MI, may_miss_peak=may_miss_peak, blames={})  # fmt: skip
    template.record(report, None)
    assert template.first_booking(GI) == 768 * MI
    template.record(report, None)
    assert template.first_booking(GI) < 200 * MI
    assert (template.size(GI, Sizing(template="t")) == GI) is may_miss_peak


def test_a_pods_use_is_that_of_its_own_containers():
    lines = (
        f'container_memory_working_set_bytes{{container="{name}",namespace="n",pod="p"}} {used} 1767000000000'
        for name, used in {"main": "1.048576e+06", "helper": "4096", "mulligan-files": "9e+07"}.items()
    )
    assert working_sets("\n".join(["# HELP container_memory_working_set_bytes", *lines])) == {
        "n/p": MI + 4096
    }


def test_a_gang_that_is_over_a_nodes_limit_of_pods_holds_no_room_and_stops_nobody():
    rig = SchedulerRig([cluster_node("a")])
    rig.submit("soft", shape_of("{image: x, resources: {cpu: 10}}").but(preemptible=True), priority=10)
    rig.place()
    rig.submit("gang", shape_of("{image: x, replicas: 4, resources: {cpu: 16}}"))
    rig.run(3000)
    rig.submit("small", shape_of("image: x"))
    assert rig.place() == ["small"] and not rig.scheduler.preemptor.stopping


@pytest.mark.parametrize(
    "written", ["labels: [a]", "labels: {team: a b}", "labels: {a b: c}", "annotations: {a: {b: c}}"]
)
def test_metadata_that_no_pod_could_carry_is_left_off_with_a_warning(written):
    bundle = load(f"jobs: [{{image: x, {written}}}]")
    assert (bundle.jobs[0][0].labels, bundle.jobs[0][0].annotations, len(bundle.warnings)) == ({}, {}, 1)
