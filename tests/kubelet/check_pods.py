"""Pods on a real kubelet. The guest is slow, so each test has few."""

from kubelet.container_image import IMAGE
from kubelet.guest_node import LOG_FILE_BYTES
from support.specs import MI
from support.waiting import until

GATE = "until [ -e /tmp/go ]; do sleep 1; done"


def holding(mebibytes, then="cat >/dev/null"):
    """`dd` keeps its block until `then` has read it."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock | {{ {then}; }}"


def endings(record):
    return [each["subcategory"] or each["category"] for each in record["attempts"]]


def open_gate(site):
    """In each container that waits for it."""
    site.node.shell(
        "for pid in $(pgrep -f '^/bin/sh -c .*[/]tmp/go'); do mkdir -p /proc/$pid/root/tmp/go; done"
    )


def container(name, command, **fields):
    return {
        "name": name,
        "image": IMAGE,
        "command": ["/bin/sh", "-c", command],
        "resources": {"limits": {"memory": "32Mi"}},
    } | fields


def test_an_oom_is_grown_to_success(site):
    record = site.ended(job := site.submit(f"sleep 5; {holding(40)}; echo 42 > $MULLIGAN_RESULT_FILE"))
    assert endings(record) == ["oom", None] and record["result"] == 42
    assert [each["memoryBytes"] for each in record["attempts"]] == [32 * MI, 64 * MI]
    site.record("oom", job)


def test_a_fast_oom_is_an_oom_or_says_that_it_may_be_one(site):
    hungry = ["dd", "if=/dev/zero", "of=/dev/null", "bs=40M", "count=1"]
    firsts = [site.ended(site.submit(hungry, failFast=True))["attempts"][0] for _ in range(5)]
    print([each["category"] for each in firsts])
    assert all(each["exitCode"] == 137 for each in firsts)
    assert all(each["category"] == "oom" or "reports some OOMs so" in each["message"] for each in firsts)


def test_a_kill_that_is_no_oom_is_not_grown(site):
    record = site.ended(job := site.submit("sh -c 'kill -9 $$'; exit $?"))
    assert endings(record) == ["uncategorized"] and record["attempts"][0]["exitCode"] == 137
    site.record("killed", job)


def test_a_missing_image_misses_its_start_window_and_the_log_says_why(site):
    job = site.submit("true", image="localhost/missing:1", startWindow={"initial": "40s", "limit": 0})
    assert endings(site.ended(job)) == ["start-timeout"] and "localhost/missing:1" in site.log(job)
    site.record("missing-image", job)


def test_init_containers_and_a_script_run_in_order_and_one_that_fails_fails_the_job(site):
    script = '#!/bin/sh\ncat "$MULLIGAN_CHECKPOINT_DIR/made"\n'
    job = site.submit(script, init=['echo early > "$MULLIGAN_CHECKPOINT_DIR/made"'])
    assert site.ended(job)["state"] == "Succeeded" and site.log(job) == "early\n"
    [attempt] = site.ended(job := site.submit("true", init=["echo no data >&2; exit 3"]))["attempts"]
    assert (attempt["exitCode"], attempt["error"]) == (3, "no data")
    site.record("failed-init", job)


def test_a_sidecar_that_is_killed_at_the_end_does_not_fail_the_job(site):
    pod = {
        "terminationGracePeriodSeconds": 3,
        "initContainers": [container("proxy", "echo serving; sleep 100000", restartPolicy="Always")],
        "containers": [container("main", "echo done")],
    }
    job = site.submit(podSpec=pod, labels={"team": "vision"}, annotations={"example.com/job": "{JobId}"})
    assert endings(site.ended(job)) == [None] and sorted(site.log(job).splitlines()) == [
        "[proxy] serving",
        "done",
    ]
    metadata = site.record("sidecar", job)["metadata"]
    assert (metadata["labels"]["team"], metadata["annotations"]["example.com/job"]) == ("vision", job)


def test_a_log_is_whole_through_rotations(site):
    lines, bursts = LOG_FILE_BYTES // 40, 4
    job = site.submit(
        f"echo ready; {GATE}; for burst in $(seq {bursts}); do seq {lines} | sed s/^/$burst./; sleep 12; done; echo Traceback; exit 1"
    )
    site.until_said(job, "ready")
    open_gate(site)
    assert site.node.shell.until("ls /var/log/pods/*/main/0.log.*")
    site.ended(job)
    expected = [f"{burst + 1}.{line + 1}" for burst in range(bursts) for line in range(lines)]
    assert site.log(job).split() == ["ready", *expected, "Traceback"]


def test_a_job_runs_on_through_a_restart_of_containerd(site):
    site.until_said(job := site.submit(f"echo before; {GATE}; echo after"), "before")
    site.node.shell("systemctl restart containerd")
    open_gate(site)
    assert endings(site.ended(job)) == [None] and site.log(job) == "before\nafter\n"


def test_inputs_come_and_outputs_go_also_from_a_job_that_fails(site):
    (site.user.folder / "in.txt").write_text("hello\n")
    job = site.submit(
        "tr a-z A-Z < in.txt > out.txt; exit 3",
        inputs=["in.txt"],
        outputs=["out.txt", "none"],
        startWindow={"initial": "20m"},
    )
    [attempt] = site.ended(job)["attempts"]
    assert (attempt["exitCode"], attempt["message"]) == (3, "Nothing matches the output none.")
    site.user("fetch", job)
    assert (site.user.folder / job / "out.txt").read_text() == "HELLO\n"
    site.record("kept-outputs", job)


def test_a_pod_starts_among_an_earlier_pods_outputs_and_its_work_is_cached(site):
    patient = {"startWindow": {"initial": "20m"}}
    first = site.submit("echo made > raw", outputs=["raw"], **patient)
    step = {"inputs": [{"from": first}], "outputs": ["loud"], "cache": True, **patient}
    second = site.submit("tr a-z A-Z < raw > loud", **step)
    assert site.ended(second)["state"] == "Succeeded"
    again = site.submit("tr a-z A-Z < raw > loud", **step)
    assert site.ended(again)["cachedFrom"] == second
    site.user("fetch", again)
    assert (site.user.folder / again / "loud").read_text() == "MADE\n"


def test_an_elastic_pod_is_resized_in_place_and_a_sample_never_lowers_a_limit(site):
    def memory_of(pod):
        resources = pod["spec"]["containers"][0]["resources"]
        return resources["requests"]["memory"], resources["limits"]["memory"]

    policies = (
        "{kind: RetryPolicy, name: learning, extends: default, learnMemory: true}",
        "{kind: RetryPolicy, name: quick, extends: elastic, elasticMemory: {settleAfter: 10s}}",
    )
    site.user("apply", "-f", site.user.file(*policies))
    command = f"{holding(40, GATE)}; {holding(450)}"
    job = site.submit(command, "400Mi", name="learner", retryPolicy="quick")

    def booked():
        return [each["bookedMemoryBytes"] < 140 * MI for each in site.user.json("show", job)["attempts"]]

    until(lambda: booked() == [True], seconds=600)
    open_gate(site)
    assert endings(site.ended(job)) == [None]
    first, last = (memory_of(site.seen[job][each]) for each in (0, -1))
    assert (first, last[1]) == (("399Mi", "400Mi"), "800Mi")
    site.ended(plain := site.submit("true", "400Mi", name="learner", retryPolicy="learning"))
    assert memory_of(site.seen[plain][0]) == ("400Mi", "400Mi")


def test_a_pod_that_overfills_its_scratch_space_is_evicted(site):
    main = container("main", "dd if=/dev/zero of=/large bs=1M count=20; sleep 100000")
    main["resources"]["limits"]["ephemeral-storage"] = "5Mi"
    job = site.submit(podSpec={"terminationGracePeriodSeconds": 1, "containers": [main]}, failFast=True)
    assert endings(site.ended(job)) == ["disk"]
    site.record("evicted", job)


def test_an_elastic_pod_that_the_node_evicts_for_memory_has_run_out(site):
    job = site.submit(holding(1250, "sleep 100000"), init=["true"], retryPolicy="elastic", gracePeriod="1s")
    until(
        lambda: any(pod["status"].get("reason") == "Evicted" for pod in site.seen.get(job, ())), seconds=600
    )
    [first, *_] = until(
        lambda: site.user.json("show", job)["attempts"], lambda attempts: attempts[0]["category"]
    )
    site.user("cancel", job)
    assert first["category"] == "oom" and first["peakMemoryBytes"] > 500 * MI
    site.record("evicted-for-memory", job)
    until(lambda: not site.plane.pods() and not site.node.has("MemoryPressure"), seconds=600)


def test_a_pod_that_a_node_under_pressure_turns_away_costs_no_budget(site):
    site.node.shell(
        "busybox fallocate -l $(($(df --output=avail -B1 /var/tmp | tail -n 1) - 8000000)) /var/tmp/filler"
    )
    until(lambda: site.node.has("DiskPressure"), seconds=300)
    job = site.submit("true")
    until(
        lambda: any(pod["status"].get("reason") == "Evicted" for pod in site.seen.get(job, ())), seconds=300
    )
    site.node.shell("rm /var/tmp/filler")
    until(lambda: not site.node.has("DiskPressure"), seconds=300)
    site.node.import_image()
    *returned, last = endings(site.ended(job))
    assert set(returned) == {"lease-returned"} and last is None
    site.record("not-admitted", job)


def test_a_job_whose_node_reboots_runs_again(site):
    site.until_said(
        job := site.submit("echo attempt $MULLIGAN_ATTEMPT; [ $MULLIGAN_ATTEMPT = 2 ] || sleep 100000"),
        "attempt 1",
    )
    site.node.shell("sync")
    site.node.cut_power()
    site.node.boot()
    assert endings(site.ended(job)) == ["lease-expired", None]
    site.record("rebooted", job)
