"""Jobs as pods, from the command line to the record."""

import base64
from datetime import timedelta

from cluster.control_plane import JOBS
from support.program import hog
from support.specs import MI
from support.waiting import until

CATEGORIES = """
    kind: ErrorCategories
    categories:
      - {name: helper, rules: [{containerName: helper, onExitCodes: {values: [3]}}]}
      - {name: network, rules: [{onTerminationMessage: {pattern: connection reset}}]}
      - {name: registry, rules: [{onPodEvents: {regexp: manifest unknown, type: Warning, reason: Failed}, hint: Check the tag.}]}
      - {name: devices, rules: [{onPodError: {pattern: no healthy devices}}]}
"""


def job(command, **fields):
    return {"image": "any", "command": command, "resources": {"cpu": "100m", "memory": "64Mi"}} | fields


def endings(record):
    return [(each["category"], each["subcategory"], each["decision"]) for each in record["attempts"]]


def test_an_oom_is_grown_to_success_and_a_plain_machine_works_beside_the_cluster(site):
    site.kubelet.add_node("a")
    site.agent()
    site.user.start("node", "--name", "metal", until_said="Ready")
    hungry, plain = site.submit(job(hog(80)), {"command": "true"})
    hungry, plain = site.ended(hungry, plain)
    assert [
        (each["node"], each["memoryBytes"], each["category"], each["exitCode"]) for each in hungry["attempts"]
    ] == [
        ("a", 64 * MI, "oom", 137),
        ("a", 128 * MI, None, 0),
    ]
    assert plain["attempts"][0]["node"] == "metal"
    first, second = (run.pod for run in site.kubelet.runs_of(hungry["id"]))
    assert first["metadata"]["name"] != second["metadata"]["name"]
    assert second["spec"]["containers"][0]["resources"] == {
        side: {"cpu": "100m", "memory": "128Mi"} for side in ("requests", "limits")
    }
    assert site.plane.pods() == []
    said = site.user(
        "run",
        "--image",
        "any",
        "--env",
        "A=$(MULLIGAN_NODE) $$",
        "--",
        "sh",
        "-c",
        "echo \"$A\" '$(A)'; printf é; exit 7",
        status=7,
    )
    assert said.stdout == "$(MULLIGAN_NODE) $$ $(A)\né"


def test_a_full_pod_spec_runs_with_its_results_secrets_checkpoints_gangs_and_packs(site):
    site.kubelet.add_node("a")
    site.plane.create(
        {
            "kind": "Secret",
            "metadata": {"name": "db", "namespace": JOBS},
            "data": {"password": base64.b64encode(b"sesame").decode()},
        }
    )
    site.agent("--secret", "db=kubernetes:db/password")
    [full] = site.user.submit("""
        jobs:
          - podSpec:
              securityContext: {runAsUser: 1000, runAsNonRoot: true}
              volumes: [{name: data, emptyDir: {}}]
              initContainers:
                - {name: fetch, image: any, command: [sh, -c, 'echo 007 > $D/input; echo fetched'], env: [{name: D, value: /data}], volumeMounts: [{name: data, mountPath: /data}]}
              containers:
                - {name: fit, image: any, args: [1.10, $(MULLIGAN_ATTEMPT)], resources: {requests: {cpu: 0.2, memory: 32Mi}, limits: {memory: 64 MiB}}}
                - {name: reader, image: any, command: [sh, -c, 'cat $D/input'], env: [{name: D, value: /data}], volumeMounts: [{name: data, mountPath: /data}],
                   resources: {limits: {cpu: 100m, memory: 16Mi}}, ports: [{containerPort: 8080}]}
    """)
    result, gang, packed = site.submit(
        job('echo "\\"$PASSWORD $(cat $MULLIGAN_CHECKPOINT_DIR/x)\\"" > $MULLIGAN_RESULT_FILE', secrets={"PASSWORD": "db"}, init=["echo 1 > $MULLIGAN_CHECKPOINT_DIR/x"]),
        job("echo $MULLIGAN_LEADER_ADDRESS", replicas=2),
        job("echo $MULLIGAN_INDEX", array=3, pack=3),
    )  # fmt: skip
    site.user("wait", packed)
    full, result, gang = site.ended(full, result, gang)
    assert (full["name"], full["attempts"][0]["memoryBytes"], result["result"]) == (
        "fit",
        80 * MI,
        "sesame 1",
    )
    assert sorted(site.user("logs", full["id"]).stdout.splitlines()) == [
        "[fetch] fetched",
        "[reader] 007",
        "entrypoint 1.10 1",
    ]
    assert "sesame" not in str(site.kubelet.runs_of(result["id"])[0].pod)
    leader = site.kubelet.runs_of(gang["id"])[0]
    assert [site.user("logs", gang["id"], "--rank", rank).stdout for rank in "01"] == [
        f"{leader.address}\n"
    ] * 2
    assert site.user("logs", f"{packed}.2").stdout == "2\n"


def test_rules_see_containers_messages_events_and_the_pods_own_error(site):
    site.kubelet.add_node("a")
    site.agent()
    site.apply(CATEGORIES)

    def pair(first, second):
        return {"gracePeriod": 1, "podSpec": {"containers": [
            {"name": name, "image": "any", "command": ["sh", "-c", command], "resources": {"limits": {"cpu": "100m"}}}
            for name, command in (("main", first), ("helper", second))
        ]}}  # fmt: skip

    jobs = site.submit(
        pair("sleep 600", "exit 3"),
        pair("exit 3", "true"),
        job("echo connection reset >&2; exit 1"),
        job("true", image="missing", startWindow={"initial": 4}),
        job("true", image="unwanted"),
        job("echo working; sleep 600", timeLimit=1),
    )
    records = site.ended(*jobs, status=1)
    assert [[each["category"] for each in record["attempts"]] for record in records] == [
        ["helper"], ["uncategorized"], ["network"], ["registry"], ["devices"], ["timeout"],
    ]  # fmt: skip
    assert "ImagePullBackOff" in records[3]["message"] and "Check the tag." in records[3]["message"]
    assert site.user("logs", jobs[3]).stdout.count("the pod waits: ImagePullBackOff") == 1
    assert (records[5]["attempts"][0]["exitCode"], site.user("logs", jobs[5]).stdout) == (143, "working\n")


def test_run_gets_all_that_a_pod_printed_past_the_logs_limit(site):
    site.kubelet.add_node("a")
    site.agent("--log-limit", "1Mi")
    printed = site.user("run", "--image", "any", "--cpu", "100m", "--", "seq", "-f", "%01000g", "1500").stdout
    assert list(map(int, printed.split())) == list(range(1, 1501))


def test_an_error_in_the_kubelets_answer_costs_no_line_of_the_log(site):
    site.kubelet.add_node("a")
    site.agent()
    [talker] = site.submit(job("for line in 1 2 3; do echo $line; sleep 1; done", image="unwatchable"))
    site.ended(talker)
    assert site.user("logs", talker).stdout == "1\n2\n3\n"


def test_a_slow_pull_gets_a_longer_window_and_costs_no_budget(site):
    site.kubelet.add_node("a")
    site.kubelet.pulling.add("large")
    site.agent()
    [slow] = site.submit(job("true", image="large", failFast=True, startWindow={"initial": 4}))
    until(lambda: len(site.kubelet.runs_of(slow)) == 2)
    site.kubelet.pulling.clear()
    [record] = site.ended(slow)
    assert endings(record) == [("internal", "start-timeout", "requeue"), (None, None, None)]
    assert [each["startWindowSeconds"] for each in record["attempts"]] == [4, 8]


def test_a_slow_init_container_gets_a_longer_window_and_costs_no_budget(site):
    site.kubelet.add_node("a")
    site.agent()
    hangs_once = "[ $MULLIGAN_ATTEMPT -gt 1 ] || exec sleep 600"
    [slow] = site.submit(job("true", init=[hangs_once], failFast=True, startWindow={"initial": 4}))
    [record] = site.ended(slow)
    assert endings(record) == [("internal", "start-timeout", "requeue"), (None, None, None)]
    assert [each["startWindowSeconds"] for each in record["attempts"]] == [4, 8]


def test_an_evicted_drained_or_deleted_pod_is_tried_again_once_it_has_gone(site):
    site.kubelet.add_node("a")
    site.agent()
    once = job(
        "trap 'echo goodbye; exit 0' TERM; echo hello; [ $MULLIGAN_ATTEMPT = 2 ] || { sleep 600 & wait; }"
    )
    jobs = site.submit(once, once, once, once)
    evicted, drained, deleted, cancelled = map(site.running, jobs)
    site.kubelet.stuck.add(deleted.name)
    evicted.fail("Evicted", "The node was low on resource: ephemeral-storage.")
    site.plane.post(
        f"/api/v1/namespaces/{JOBS}/pods/{drained.name}/eviction",
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": drained.name}},
    )
    site.plane.delete(f"namespaces/{JOBS}/pods/{deleted.name}")
    site.user("cancel", jobs[3])
    records = site.ended(*jobs[:2])
    assert len(site.kubelet.runs_of(jobs[2])) == 1
    site.kubelet.stuck.clear()
    assert [endings(record)[0] for record in (*records, *site.ended(jobs[2]))] == [
        ("internal", "evicted", "retry"),
        ("internal", "drained", "requeue"),
        ("internal", "lease-expired", "retry"),
    ]
    assert "low on resource" in records[0]["attempts"][0]["message"]
    assert site.ended(jobs[3], status=1)[0]["state"] == "Cancelled" and not cancelled.is_running
    assert [site.user("logs", each, "--attempt", "1").stdout for each in (jobs[2], jobs[3])] == [
        "hello\ngoodbye\n"
    ] * 2
    assert site.plane.pods() == []


def test_a_pod_that_is_not_admitted_costs_no_budget_and_one_that_a_reboot_ends_is_retried(site):
    site.kubelet.add_node("a")
    site.kubelet.short_of_disk.add("a")
    site.agent()
    [unlucky] = site.submit(
        job("[ -e $GO ] || { echo waiting; sleep 600; }", env={"GO": str(go := site.user.folder / "go")})
    )
    until(lambda: site.kubelet.runs_of(unlucky))
    site.kubelet.short_of_disk.clear()
    [run] = until(lambda: [each for each in site.kubelet.runs_of(unlucky) if each.containers])
    until(lambda: run.containers["main"].lines)
    go.touch()
    run.lose_containers()
    *returned, lost, _ = endings(site.ended(unlucky)[0])
    assert (set(returned), lost) == (
        {("internal", "lease-returned", "requeue")},
        ("internal", "lease-expired", "retry"),
    )


def test_the_first_lines_after_a_rotation_are_not_taken_for_those_before_it(site):
    site.kubelet.add_node("a")
    site.agent()
    script = "echo a long line before the rotation; until [ -e $GO ]; do sleep 0.1; done"
    [chatty] = site.submit(
        job(script, env={"GO": str(go := site.user.folder / "go")}) | {"image": "unwatchable"}
    )
    container = site.running(chatty).containers["main"]
    until(lambda: "before" in site.user("logs", chatty).stdout)
    # No kubelet here could serve the real one.
    (kubectl := site.user.folder / "kubectl").write_text('#!/bin/sh\necho "$@"')
    kubectl.chmod(0o755)
    asked = site.user("shell", chatty, status=3, PATH=str(kubectl.parent)).stdout
    assert f"--namespace={JOBS} --container=main pod/{site.running(chatty).name} -- " in asked
    container.rotated_lines = 1
    container.lines.append((container.lines[0][0] + timedelta(microseconds=1), b"Traceback\n"))
    go.touch()
    site.ended(chatty)
    assert site.user("logs", chatty).stdout == "a long line before the rotation\nTraceback\n"


def test_a_full_quota_or_an_unschedulable_pod_waits_at_no_cost(site):
    site.kubelet.add_node("a", labels={"full": "yes"})
    site.plane.create(
        {
            "kind": "ResourceQuota",
            "metadata": {"name": "team", "namespace": JOBS},
            "spec": {"hard": {"pods": "0"}},
        }
    )
    until(lambda: site.plane.get(f"namespaces/{JOBS}/resourcequotas/team")["status"].get("used"))
    site.agent()
    elsewhere = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "full", "operator": "DoesNotExist"}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": elsewhere}}
    [waiting] = site.submit(
        {"failFast": True, "podSpec": {"containers": [{"image": "any"}], "affinity": affinity}}
    )

    def until_told(words):
        until(
            lambda: [each["message"] or "" for each in site.user.json("show", waiting)["attempts"]],
            lambda said: any(words in each for each in said),
        )

    until_told("exceeded quota: team")
    site.plane.delete(f"namespaces/{JOBS}/resourcequotas/team")
    until_told("node affinity")
    site.kubelet.add_node("b", cpu="64")
    [record] = site.ended(waiting)
    *returned, last = record["attempts"]
    assert set(endings(record)[:-1]) == {("internal", "lease-returned", "requeue")}
    assert all(each["delaySeconds"] > 1 for each in returned) and last["node"] == "b"


def test_a_pod_that_is_invalid_or_reaches_too_far_is_refused_with_the_cause(site):
    site.kubelet.add_node("a")
    site.agent("--allow", "host-paths")

    def pod(container=None, **fields):
        return {"podSpec": {"containers": [{"name": "main", "image": "any", **(container or {})}], **fields}}

    refused = {
        "--allow privileged": pod({"securityContext": {"privileged": "True"}}),
        "--allow host-namespaces": pod(hostPID=True),
        "--namespace kube-system": job("true", namespace="kube-system"),
        'violates PodSecurity "baseline': pod(volumes=[{"name": "root", "hostPath": {"path": "/"}}]),
        'volumeMounts[0].name: Not found: "absent"': pod(
            {"volumeMounts": [{"name": "absent", "mountPath": "/x"}]}
        ),
        'unknown field "spec.securityContext.runAsUsr"': pod(securityContext={"runAsUsr": 1}),
        "cannot read the podSpec": pod(affinity="east"),
    }
    for cause, record in zip(refused, site.ended(*site.submit(*refused.values()), status=1), strict=True):
        reason = "unschedulable" if cause.startswith("--") else "fail_refused"
        assert (record["reason"], cause in record["message"]) == (reason, True), record["message"]
    [unsigned] = site.user(
        "submit", site.user.file({"jobs": [job("true")]}), MULLIGAN_KEY_FILE=""
    ).stdout.split()
    assert "signed with its key" in site.ended(unsigned, status=1)[0]["message"]
    assert not site.kubelet.runs
