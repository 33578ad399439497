"""What the stand-in kubelet does not play: sidecars, the edges of each verdict, and every privilege of a pod."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.activities.node.kubernetes.runner import typed_pod
from mulligan.client import InputError, Job
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.job.retry_state import MOST_CLUSTER_RETURNS
from mulligan.engine.model import moment, timestamp
from mulligan.engine.pods.manifest import manifest, pod_name
from mulligan.engine.pods.nodes import foreign_pod_of, name_in_pool, offer_of
from mulligan.engine.pods.outcome import attempt_outcome, read_pod, read_refusal
from mulligan.engine.pool.messages import Grant
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.spec.node import InCluster, NodeSpec
from mulligan.engine.spec.pod import amounts_in, booked_for, containers_of
from mulligan.engine.spec.pod_privileges import privileges_of
from support.fleets import SchedulerRig
from support.pods import SITE, request_of
from support.specs import GI, MI, config_of, load, shape

BEGAN = 1_000_000
WITH_SIDECAR = """
    podSpec:
      initContainers:
        - {name: proxy, image: x, restartPolicy: Always, resources: {limits: {memory: 10Mi}}}
        - {name: fetch, image: x, resources: {limits: {memory: 200Mi, cpu: 3}}}
      containers:
        - {name: main, image: x, resources: {requests: {cpu: 1, memory: 50Mi}, limits: {memory: 100Mi, ephemeral-storage: 1Gi}}}
        - {name: helper, image: x, resources: {requests: {memory: 20Mi}}}
"""


def test_a_pod_books_what_the_clusters_scheduler_would_count():
    assert request_of(WITH_SIDECAR).resources == {"cpu": 3000, "memory": 210 * MI, "disk": GI}


@given(st.integers(MI, 1 << 40))
def test_a_bump_keeps_every_proportion_and_never_passes_the_grant(memory):
    request = request_of(WITH_SIDECAR)
    pod = manifest(request.but(resources=request.resources | {"memory": memory}), SITE)["spec"]
    assert memory - 2 <= booked_for(pod)["memory"] <= memory
    main = pod["containers"][0]
    assert amounts_in(main, "requests") == {"cpu": 1000, "memory": memory * 50 // 210}
    assert amounts_in(main, "limits") == {"memory": memory * 100 // 210, "disk": GI}
    assert main["resources"]["limits"]["ephemeral-storage"] == "1Gi"


def test_an_init_container_with_no_memory_figure_grows_with_the_first_container():
    request = request_of(
        """podSpec:
      initContainers: [{name: fetch, image: x}, {name: proxy, image: x, restartPolicy: Always}]
      containers: [{name: main, image: x, resources: {requests: {memory: 1Gi}, limits: {memory: 2Gi}}}]"""
    )
    pod = manifest(request.but(resources=request.resources | {"memory": 4 * GI}), SITE)["spec"]
    assert [each.get("resources") for each in pod["initContainers"]] == [
        {"requests": {"memory": "2Gi"}, "limits": {"memory": "4Gi"}},
        None,
    ]
    assert booked_for(pod)["memory"] == 4 * GI


@pytest.mark.parametrize(("offline", "seconds"), [("false", 600), ("true", None)])
def test_a_pod_stays_on_a_silent_node_for_as_long_as_its_job_would(offline, seconds):
    pod = manifest(request_of(f"{{image: x, keepRunningOffline: {offline}}}"), SITE)["spec"]
    assert {each["key"]: each.get("tolerationSeconds") for each in pod["tolerations"]} == {
        "node.kubernetes.io/not-ready": seconds,
        "node.kubernetes.io/unreachable": seconds,
    }


def test_what_a_job_with_no_image_would_ignore_gets_a_warning():
    containers = "[{name: a, command: [x]}, {name: b, image: x}]"
    warnings = load(f"jobs: [{{namespace: n, podSpec: {{containers: {containers}}}}}]").warnings
    assert [("containers[1]" in each, "namespace" in each) for each in warnings] == [
        (True, False),
        (False, True),
    ]


def test_a_pod_that_gives_no_figures_has_the_jobs_and_python_writes_the_same_pod():
    request = request_of(
        "{resources: {memory: 4GB, gpu: 1}, command: ./go, podSpec: {containers: [{image: x}], hostUsers: false}}"
    )
    [main] = manifest(request, SITE)["spec"]["containers"]
    assert main["resources"] == {"limits": {"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": "1"}}
    assert (main["command"], "CUDA_VISIBLE_DEVICES" in str(main)) == (["/bin/sh", "-c", "./go"], False)
    assert (
        spec_of(
            Job("./go", memory="4GB", gpu=1, pod_spec={"containers": [{"image": "x"}], "hostUsers": False})
        )
        == request.spec
    )
    with pytest.raises(InputError, match=r"podSpec.containers\[1\].resources.limits.memory: .* 1Mi"):
        Job(pod_spec={"containers": [{"image": "x"}, {"resources": {"limits": {"memory": "1m"}}}]})


def test_a_memory_request_alone_is_also_the_limit_and_a_cpu_request_is_not():
    request = request_of("podSpec: {containers: [{image: x, resources: {requests: {cpu: 2, memory: 2Gi}}}]}")
    [main] = manifest(request, SITE)["spec"]["containers"]
    assert main["resources"] == {"requests": {"cpu": "2", "memory": "2Gi"}, "limits": {"memory": "2Gi"}}


def test_every_term_of_a_pods_own_affinity_is_tied_to_the_granted_node():
    params = (
        "[{matchExpressions: [{key: a, operator: Exists}]}, {matchExpressions: [{key: b, operator: Exists}]}]"
    )
    own = f"{{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: {params}}}}}}}"
    pod = manifest(
        request_of(f"podSpec: {{containers: [{{image: x}}], nodeName: z, affinity: {own}}}"), SITE
    )["spec"]
    [required] = pod["affinity"]["nodeAffinity"].values()
    assert [
        (term["matchExpressions"][0]["key"], term["matchFields"][0]["values"])
        for term in required["nodeSelectorTerms"]
    ] == [("a", ["a"]), ("b", ["a"])]
    assert ("nodeName" in pod, pod["automountServiceAccountToken"]) == (False, False)


@given(st.text(min_size=1), st.integers(1, 9999), st.integers(0, 255))
def test_any_job_id_makes_a_valid_name_of_its_own(job, number, rank):
    attempt = AttemptId(job=job, submitted_at=moment(0), number=number, rank=rank)
    name = pod_name(attempt)
    assert (
        len(name) <= 63
        and name.isascii()
        and name.replace("-", "").isalnum()
        and name == name.lower().strip("-")
    )
    assert name not in (pod_name(attempt.but(job=job + "!")), pod_name(attempt.but(submitted_at=moment(1))))


def test_text_becomes_a_number_or_a_truth_only_where_the_field_is_one():
    written = {"hostUsers": "no", "volumes": [{"name": "1", "secret": {"defaultMode": "0400"}}], "later": "1",
               "containers": [{"args": ["1", "true"], "livenessProbe": {"tcpSocket": {"port": "80"}, "httpGet": {"port": "web"}}}]}  # fmt: skip
    assert typed_pod(written) == written | {
        "hostUsers": False,
        "volumes": [{"name": "1", "secret": {"defaultMode": 256}}],
        "containers": [
            {"args": ["1", "true"], "livenessProbe": {"tcpSocket": {"port": 80}, "httpGet": {"port": "web"}}}
        ],
    }


@pytest.mark.parametrize(
    ("pod", "container", "privileges"),
    [
        ("hostNetwork: false", "securityContext: {privileged: False, capabilities: {add: [CHOWN]}}", []),
        ("hostNetwork: yes", "", ["host-namespaces"]),
        ("hostIPC: true", "ports: [{containerPort: 1, hostPort: 1}]", ["host-namespaces"] * 2),
        ("volumes: [{name: v, hostPath: {}}]", "", ["host-paths"]),
        ("priorityClassName: system-node-critical", "", ["privileged"]),
        ("securityContext: {seccompProfile: {type: Unconfined}}", "", ["privileged"]),
        ("", "securityContext: {privileged: TRUE, procMount: Unmasked}", ["privileged"] * 2),
        ("", "securityContext: {capabilities: {add: [SYS_ADMIN]}, seLinuxOptions: {type: spc_t}}", ["privileged"] * 2),
    ],
)  # fmt: skip
def test_the_guard_finds_each_power_in_any_container(pod, container, privileges):
    for lists in (
        f"containers: [{{image: x, {container}}}]",
        f"containers: [{{image: x}}], initContainers: [{{name: i, {container}}}]",
    ):
        made = manifest(request_of(f"podSpec: {{{lists}, {pod}}}"), SITE)["spec"]
        assert [privilege for privilege, _ in privileges_of(typed_pod(made))] == privileges


def at(seconds):
    return timestamp(moment(BEGAN + seconds))


def running(since=1):
    return {"running": {"startedAt": at(since)}}


def ended(code, when=9, **more):
    return {"terminated": {"exitCode": code, "startedAt": at(1), "finishedAt": at(when), **more}}


def judged(states, status, now=10, fields=WITH_SIDECAR, rules="{categories: []}", **params):
    request = request_of(fields, **params)
    pod = manifest(request, SITE)
    pod["spec"]["nodeName"] = "a"
    statuses = [
        {"name": each["name"], "state": state}
        for each, state in zip(containers_of(pod["spec"]), states, strict=False)
    ]
    pod_outcome = read_pod(
        pod | {"status": {"containerStatuses": statuses, **status}}, request, BEGAN, BEGAN + now
    )
    return pod_outcome and attempt_outcome(pod_outcome, request, config_of(rules).categories)


FAILED, GOING = {"phase": "Failed"}, {"phase": "Running"}
PREEMPTED = {
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
}
NEVER_RAN = {"terminated": {"exitCode": 128, "reason": "StartError", "startedAt": "1970-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("states", "status", "now", "expected"),
    [
        ([ended(143), ended(0), ended(0), ended(0)], {"phase": "Succeeded"}, 10, ("exited", 0)),
        ([running(), ended(0), ended(0, reason="OOMKilled"), running()], GOING, 10, ("oom", 0)),
        ([running(), ended(0), ended(1), ended(137, reason="OOMKilled")], FAILED, 10, ("oom", 137)),
        ([ended(0), ended(2)], FAILED, 10, ("exited", 2)),
        ([NEVER_RAN, NEVER_RAN], FAILED, 10, ("exited", 128)),
        ([running(), ended(0), ended(137), running()], GOING, 10, None),
        ([running(), ended(0), ended(137), running()], GOING, 20, ("exited", 137)),
        ([running(), ended(0), ended(0), running()], GOING, 99, None),
        ([running(), ended(0), running(20), running(20)], GOING, 119, None),
        ([running(), ended(0), running(20), running(20)], GOING, 122, ("timeout", None)),
        (
            [ended(0), ended(0), ended(143), ended(143)],
            FAILED | {"reason": "DeadlineExceeded"},
            10,
            ("timeout", 143),
        ),
        ([ended(0), ended(0), ended(0), ended(0)], {"phase": "Succeeded"} | PREEMPTED, 10, ("evicted", 0)),
        ([running(), ended(0), running(), running()], GOING | PREEMPTED, 10, None),
        ([], FAILED | {"reason": "OutOfmemory"}, 10, ("lease-returned", None)),
        ([running()], FAILED | {"reason": "NodeLost"}, 10, ("pod-failed", None)),
        ([{"waiting": {"reason": "InvalidImageName"}}], {}, 1, ("refused", None)),
        ([running(), ended(0, when=50)], {}, 100, None),
        ([running(), ended(0, when=50)], {}, 112, ("start-timeout", None)),
    ],
)
def test_a_pods_state_gives_its_ending(states, status, now, expected):
    outcome = judged(states, status, now, time_limit=100)
    assert (outcome and (outcome.ending, outcome.exit_code)) == expected
    assert not outcome or outcome.succeeded == (expected == ("exited", 0)) == (outcome.failure is None)


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        ("onConditions: [Evicted]", True),
        ("onConditions: [Evicted], onPodError: {pattern: exceeds the limit}", False),
        ("onPodError: {pattern: low on}, containerName: absent", True),
        ("onConditions: [OOMKilled], containerName: main", False),
        ("onConditions: [OOMKilled], containerName: helper", True),
        ("onExitCodes: {values: [137]}, onTerminationMessage: {pattern: bye}", False),
        ("onExitCodes: {values: [143]}, onTerminationMessage: {pattern: bye}", True),
        ("onPodEvents: {type: Warning}", False),
    ],
)
def test_one_container_must_pass_all_of_a_rules_tests(rule, matches):
    states = [ended(0), ended(0), ended(143, message="bye"), ended(137, reason="OOMKilled")]
    status = FAILED | {"reason": "Evicted", "message": "The node was low on memory."}
    failure = judged(states, status, rules=f"categories: [{{name: mine, rules: [{{{rule}}}]}}]").failure
    assert (failure.category, failure.condition) == ("mine" if matches else "internal", "Evicted")


@pytest.mark.parametrize(
    ("fields", "message", "result", "category"),
    [
        ("image: x", "[1]", [1], None),
        ("image: x", "done", None, "invalid-result"),
        ("podSpec: {containers: [{image: x}]}", '[INFO] wrote "a"', None, None),
        ("podSpec: {containers: [{image: x}]}", '{"loss": nan}', None, "invalid-result"),
        ("image: x", "1" * 4096, None, "invalid-result"),
        ("podSpec: {containers: [{image: x}]}", "done", None, None),
        ("podSpec: {containers: [{image: x}]}", json.dumps(["x" * 9] * 900)[-4096:], None, "invalid-result"),
    ],
)
def test_a_result_is_the_termination_message_unless_that_was_cut(fields, message, result, category):
    outcome = judged([ended(0, message=message)], {"phase": "Succeeded"}, fields=fields)
    assert (outcome.result, outcome.failure and outcome.failure.category) == (result, category)


def test_a_full_quota_is_waited_out_for_hours_but_not_for_ever():
    request = request_of("image: x")
    job, now = JobMachine("j", Envelope(spec=request.spec), 0), 0
    full = attempt_outcome(read_refusal(403, "exceeded quota: team"), request, config_of().categories)
    while not job.record.state.is_final:
        job.handle_timeout()
        job.handle(Grant(job="j", attempt=len(job.record.attempts) + 1, placements=(Placement("a"),), agents=("",), first_address="",
                       memory=MI, config_version=0, node_lost_after=600), now)  # fmt: skip
        job.handle_outcome(0, full, now)
        now += job.record.attempts[-1].delay_seconds or 0
    assert (job.record.reason, len(job.record.attempts), job.progress.counts.retries) == (
        "fail_return_limit",
        MOST_CLUSTER_RETURNS + 1,
        0,
    )
    assert 12 * 3600 < now < 17 * 3600 and job.progress.params.shape.rather_avoid == ()


def test_what_passes_closes_or_fills_a_node_and_only_what_lasts_makes_a_job_unschedulable():
    def offer(*taints, foreign="0"):
        pod = {
            "metadata": {},
            "spec": {
                "nodeName": "a",
                "overhead": {"memory": "1500m"},
                "containers": [{"resources": {"requests": {"cpu": foreign}}}],
            },
        }
        node = {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
                "status": {"allocatable": {"cpu": "4", "memory": "4194304Ki", "pods": "110", "hugepages-1Gi": "0"}}}  # fmt: skip
        return offer_of(node, [foreign_pod_of(pod)], NodeSpec(name="a", cluster=InCluster(name="k")))

    assert offer(foreign="1500m").offered == {"cpu": 2500, "memory": 4 * GI - 2}
    for node, reason in (
        (offer(foreign="3"), "no-room"),
        (offer(foreign="10e999"), "no-room"),
        (offer("node.kubernetes.io/disk-pressure"), "no-room"),
        (offer("dedicated"), "never-fits"),
    ):
        fleet = SchedulerRig([NodeSpec.model_validate_json(node.model_dump_json())])
        fleet.submit("pod", shape(cpu=2, needs_containers=True))
        fleet.submit("process", shape(cpu=1))
        assert (fleet.place(), reason in fleet.why("pod")) == ([], True)
        assert "never-fits" in fleet.why("process")
        fleet.scheduler.set_node("a", offer())
        assert fleet.place() == ["pod"]
    assert len({NodeSpec(name=name_in_pool("east", "n" * 200 + end)).name for end in "ab"}) == 2


def test_a_script_reaches_its_container_as_a_file_made_from_an_annotation():
    request = request_of(
        '{image: x, init: [date, "#!/bin/bash -e\\nls"], command: "#!/usr/bin/env perl\\n$$"}'
    )
    pod = manifest(request, SITE)
    plain, init, main = containers_of(pod["spec"])
    volume = pod["spec"]["volumes"][-1]
    annotations = {
        f"metadata.annotations['{key}']": text for key, text in pod["metadata"]["annotations"].items()
    }
    files = {
        each["path"]: annotations[each["fieldRef"]["fieldPath"]] for each in volume["downwardAPI"]["items"]
    }

    def run_by(container):
        [folder] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume["name"]]
        *interpreter, file = container["command"]
        return interpreter, files[file.removeprefix(f"{folder}/")]

    assert run_by(init) == (["/bin/bash", "-e"], "#!/bin/bash -e\nls")
    assert run_by(main) == (["/usr/bin/env", "perl"], "#!/usr/bin/env perl\n$$")
    assert plain["command"] == ["/bin/sh", "-c", "date"]


@pytest.mark.parametrize(("env", "value"), [("{}", "1"), ("{PYTHONUNBUFFERED: '0'}", "0")])
def test_python_in_a_pod_is_unbuffered_unless_the_job_says_otherwise(env, value):
    [container] = manifest(request_of(f"{{image: x, env: {env}}}"), SITE)["spec"]["containers"]
    assert [each["value"] for each in container["env"] if each["name"] == "PYTHONUNBUFFERED"] == [value]


def test_a_pod_spec_gets_armadas_variables_unless_it_sets_them():
    def variables(fields):
        [container] = manifest(request_of(fields), SITE)["spec"]["containers"]
        return [(each["name"], each["value"]) for each in container["env"] if "ARMADA" in each["name"]]

    found = variables("podSpec: {containers: [{name: a, image: x, env: [{name: ARMADA_QUEUE, value: own}]}]}")
    assert found == [
        ("ARMADA_JOB_ID", "j"),
        ("ARMADA_JOB_RUN_ID", "j-1-0"),
        ("ARMADA_JOB_SET_ID", ""),
        ("ARMADA_QUEUE", "own"),
    ]
    assert variables("{image: x, command: y}") == []


def test_a_call_that_raised_in_a_pod_has_its_exception_as_its_result_and_is_judged_by_its_last_words():
    rules = r"{categories: [{name: odd, rules: [{onTerminationMessage: {pattern: 'KeyError: 1\n$'}}]}]}"
    states = [ended(1, message='KeyError: 1\n{"digest": "d"}')]
    call = judged(states, FAILED, fields="{image: x, env: {MULLIGAN_CALL: x}}", rules=rules)
    assert (call.failure.category, call.result) == ("odd", {"digest": "d"})
    assert judged(states, FAILED, fields="{image: x}").result is None
