"""Pods that wait or change: behind Kueue's gate, through a resize, and through an outage of Temporal."""

import signal
import time

import psutil

from cluster.control_plane import JOBS
from support.waiting import until


def test_a_gated_pod_waits_past_its_start_window_says_why_and_then_runs(site):
    site.kubelet.add_node("a")
    site.agent()
    with site.kubelet.gating_pods():
        [job] = site.submit({"image": "any", "command": "true", "startWindow": {"initial": "8s"}})
        [pod], since = until(site.plane.pods), time.monotonic()
    until(lambda: "held by kueue.x-k8s.io/admission" in site.user("why", job).stdout)
    until(lambda: time.monotonic() - since > 10)
    site.plane.patch(f"namespaces/{JOBS}/pods/{pod['metadata']['name']}", {"spec": {"schedulingGates": None}})
    assert len(site.ended(job)[0]["attempts"]) == 1


def test_an_elastic_pods_limit_starts_at_its_request_and_the_server_accepts_its_resize(site):
    def limit_of(pod):
        return pod["spec"]["containers"][0]["resources"]["limits"]["memory"]

    site.kubelet.add_node("a")
    site.agent()
    [job] = site.submit(
        {
            "image": "any",
            "command": "echo begun; sleep 600",
            "resources": {"memory": "256Mi"},
            "retryPolicy": "elastic",
        }
    )
    assert limit_of(site.running(job).pod) == "256Mi"
    until(lambda: limit_of(site.plane.pods()[0]) == "4Gi")
    site.user("cancel", job)
    site.ended(job, status=1)


def test_a_pod_that_is_deleted_in_an_outage_costs_no_budget_unless_it_must_not_run_twice(site, temporal):
    site.apply("{kind: Settings, nodeLostAfter: 8s}")
    site.kubelet.add_node("a")
    site.agent()
    job = {"image": "any", "command": "echo begun; [ $MULLIGAN_ATTEMPT != 1 ] || sleep 600"}
    jobs = site.submit(job, job | {"failFast": True})
    runs = list(map(site.running, jobs))
    [server] = (each for each in psutil.Process().children() if temporal.partition(":")[2] in each.cmdline())
    server.send_signal(signal.SIGSTOP)
    try:
        until(lambda: not any(each.is_running for each in runs))
    finally:
        server.send_signal(signal.SIGCONT)
    firsts = [each["attempts"][0] for each in site.ended(*jobs, status=1)]
    assert [(each["subcategory"], each["decision"]) for each in firsts] == [
        ("out-of-touch", "requeue"),
        ("lease-expired", "fail_fast"),
    ]
