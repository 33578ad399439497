"""A cluster's nodes in the pool, and what happens when a node, the agent or the API server goes."""

import shutil

from cluster.control_plane import JOBS
from support.program import mulligan_in
from support.waiting import until

TALKER = "seq 1 50; until [ -e {go} ]; do echo tick; sleep 0.1; done; seq 51 20000"


def foreign_pod(name, node, cpu, **metadata):
    container = {"name": "web", "image": "any", "resources": {"requests": {"cpu": cpu}}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", **metadata},
        "spec": {"nodeName": node, "containers": [container]},
    }


def is_whole(log, run):
    [container] = run.containers.values()
    return log == b"".join(line for _, line in container.lines).decode() and log.endswith("\n20000\n")


def test_the_pool_follows_the_clusters_nodes_and_their_other_pods(site):
    plane, taint = site.plane, {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    site.kubelet.add_node("a", {"use": "batch"}, [taint], **{"nvidia.com/gpu": "2"})
    site.kubelet.add_node("web", {"use": "web"})
    daemon = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1"}
    plane.create(foreign_pod("daemon", "a", "500m", ownerReferences=[daemon]))
    plane.create(foreign_pod("visitor", "a", "3"))
    site.agent("--selector", "use in (batch)", "--name", "east", "--label", "site=east")
    [node] = until(site.nodes).values()
    assert (node.name, node.resources, node.labels) == (
        "east.a",
        {"cpu": "500m", "gpu": "2", "memory": "4Gi"},
        {"use": "batch", "site": "east"},
    )
    job = {
        "image": "any",
        "command": "true",
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "nodeSelector": {"site": "east"},
    }
    waits, too_large = site.submit(job | {"resources": {"cpu": 3, "gpu": 1}}, job | {"resources": {"cpu": 4}})
    assert site.ended(too_large, status=1)[0]["reason"] == "unschedulable"
    plane.patch("nodes/a", {"spec": {"unschedulable": True}})
    until(lambda: site.nodes()["east.a"].state == "Cordoned")
    plane.delete("namespaces/default/pods/visitor", gracePeriodSeconds=0)
    until(lambda: site.nodes()["east.a"].resources["cpu"] == "3500m")
    assert "is cordoned" in site.user("why", waits).stdout
    plane.patch("nodes/a", {"spec": {"unschedulable": False}})
    assert len(site.ended(waits)[0]["attempts"]) == 1
    assert (
        site.kubelet.runs_of(waits)[0].pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
        == "1"
    )
    plane.patch("nodes/web", {"metadata": {"labels": {"use": "batch"}}})
    plane.delete("nodes/a")
    until(
        lambda: (
            {name: node.state for name, node in site.nodes().items()}
            == {"east.a": "Away", "east.web": "Ready"}
        )
    )


def test_a_cluster_joins_the_embedded_stack_and_its_pods_keep_their_own_directory(site, tmp_path):
    site.kubelet.add_node("a", {"kind": "pods"})
    with mulligan_in(tmp_path / "laptop", KUBECONFIG=site.host.env["KUBECONFIG"]) as laptop:
        laptop.start(
            "up",
            "-f",
            laptop.file("{kind: Node, name: here, ignoreImages: true, labels: {kind: plain}}"),
            until_said="Ready",
        )
        laptop.start("node", "--kubernetes", until_said="Ready")
        jobs = [
            {"image": "any", "command": "pwd", "nodeSelector": {"kind": kind}} for kind in ("pods", "plain")
        ]
        pod, plain = laptop.submit({"jobs": jobs})
        laptop("wait", pod, plain)
        assert laptop("logs", plain).stdout == f"{laptop.folder}\n" != laptop("logs", pod).stdout != ""
    assert "workingDir" not in site.kubelet.runs_of(pod)[0].pod["spec"]["containers"][0]


def test_a_job_moves_off_a_lost_node_and_keeps_its_log_and_its_checkpoint(site):
    site.apply("{kind: Settings, nodeLostAfter: 12s}")
    site.kubelet.add_node("a")
    storage = {"accessModes": ["ReadWriteMany"]}
    volume = {"capacity": {"storage": "1Gi"}, "nfs": {"server": "nowhere.invalid", "path": "/"}}
    site.plane.create({"kind": "PersistentVolume", "metadata": {"name": "saved"}, "spec": storage | volume})
    site.plane.create({
        "kind": "PersistentVolumeClaim", "spec": storage | {"volumeName": "saved", "resources": {"requests": {"storage": "1Gi"}}},
        "metadata": {"name": "saved", "namespace": JOBS, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
    })  # fmt: skip
    site.agent("--checkpoint-claim", "saved")
    [job] = site.submit(
        {
            "image": "any",
            "command": "cd $MULLIGAN_CHECKPOINT_DIR; cat step || { echo 41 > step; echo begun; sleep 600; }",
        }
    )
    site.running(job)
    until(lambda: "begun" in site.user("logs", job).stdout)
    site.kubelet.dead.add("a")
    site.kubelet.report("a", "Unknown")
    site.kubelet.add_node("b")
    [record] = site.ended(job)
    assert [(each["node"], each["subcategory"]) for each in record["attempts"]] == [
        ("a", "lease-expired"),
        ("b", None),
    ]
    assert (
        "begun" in site.user("logs", job, "--attempt", "1").stdout and site.user("logs", job).stdout == "41\n"
    )
    assert (site.nodes()["a"].state, site.plane.pods()) == ("Away", [])
    site.kubelet.report("a", "True")
    until(lambda: site.nodes()["a"].state == "Ready")


def test_a_new_agent_attaches_to_running_pods_and_reads_those_that_ended_meanwhile(site, tmp_path):
    site.kubelet.add_node("a")
    agent = site.agent()
    jobs = site.submit(
        *({"image": "any", "command": TALKER.format(go=tmp_path / name)} for name in ("early", "late"))
    )
    runs = list(map(site.running, jobs))
    until(lambda: site.user("logs", jobs[1]).stdout.count("tick") > 15)
    agent.kill()
    agent.wait()
    (tmp_path / "early").touch()
    until(lambda: not runs[0].is_running)
    site.agent()
    site.ended(jobs[0])
    (tmp_path / "late").touch()
    assert [len(record["attempts"]) for record in site.ended(*jobs)] == [1, 1]
    assert len(site.kubelet.runs) == 2 and site.plane.pods() == []
    assert all(is_whole(site.user("logs", job).stdout, run) for job, run in zip(jobs, runs, strict=True))


def test_pods_that_no_attempt_owns_are_collected_and_another_pools_are_left(site):
    site.apply("{kind: Settings, nodeLostAfter: 8s}")
    site.kubelet.add_node("a")
    agent = site.agent()
    [job] = site.submit({"image": "any", "command": "echo hello; [ $MULLIGAN_ATTEMPT != 1 ] || sleep 600"})
    orphan = site.running(job)
    labels = orphan.pod["metadata"]["labels"] | {"mulligan/owner": "other"}
    metadata = {"namespace": "default", "labels": labels, "annotations": {"mulligan/node": "a"}}
    site.plane.create(foreign_pod("theirs", "a", "100m", **metadata))
    agent.kill()
    agent.wait()
    shutil.rmtree(site.host.home)
    successor = site.agent()
    [record] = site.ended(job)
    assert record["attempts"][0]["subcategory"] == "lease-expired" and not orphan.is_running
    assert f"Deleted pod {JOBS}/{orphan.name}" in successor.said() and site.plane.pods() == []
    assert "deletionTimestamp" not in site.plane.get("namespaces/default/pods/theirs")["metadata"]


def test_jobs_and_the_watch_outlast_a_restart_of_the_api_server(site, tmp_path):
    site.kubelet.add_node("a")
    agent = site.agent()
    [old] = site.submit({"image": "any", "command": TALKER.format(go=tmp_path / "go")})
    run = site.running(old)
    site.plane.kill_server()
    try:
        until(lambda: "Lost the watch" in agent.said())
        [new] = site.submit({"image": "any", "command": "true"})
        site.user.until_state(new, "Running")
    finally:
        site.plane.start_server()
    site.kubelet.add_node("b")
    (tmp_path / "go").touch()
    [first], [*returned, _] = (record["attempts"] for record in site.ended(old, new))
    # The cluster's scheduler may be slower to come back than we are.
    assert {each["subcategory"] for each in returned} <= {"lease-returned"} and len(site.kubelet.runs) == 2
    assert first["exitCode"] == 0 and is_whole(site.user("logs", old).stdout, run)
    until(lambda: "b" in site.nodes())
