"""Several people on one pool, with real processes."""

import csv
import os
import sys

import pytest

from mulligan.worker.supervisor.cgroups import own_cgroup
from support.program import HARD_LIMIT, hog, mulligan_in
from support.waiting import until

SETTINGS = "{kind: Settings, preemptAfter: 1s}"
NODE = "{kind: Node, name: a, resources: {cpu: 2, memory: 2Gi, gpu: 1}}"
ANN, BOB = ({"LOGNAME": name} for name in ("ann", "bob"))


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("sharing"), **ANN) as mulligan:
        check = "! cat sick"
        mulligan.start("up", "-f", mulligan.file(SETTINGS, NODE), "--health-check", check, until_said="Ready")
        yield mulligan


def submit(pool, *words, **env):
    return pool("submit", *words, **env).stdout.strip()


def test_a_victim_gets_its_grace_period_and_both_jobs_name_the_other(pool):
    script = "trap 'until [ -e go ]; do sleep 0.1; done; exit 0' TERM; [ -e go ] && exit; touch up; sleep 600 & wait"
    [victim] = pool.submit(
        {
            "jobs": [
                {
                    "command": script,
                    "resources": {"cpu": 2},
                    "priority": 9,
                    "preemptible": True,
                    "gracePeriod": "5m",
                }
            ]
        }
    )
    until((pool.folder / "up").exists)
    urgent = submit(pool, "--", "true")
    until(lambda: f"once {victim} has given way" in pool("why", urgent).stdout)
    until(lambda: f"to make room for {urgent}" in pool("why", victim).stdout)
    (pool.folder / "go").touch()
    stopped, taker = (each["attempts"][0] for each in pool.json("wait", victim, urgent)["jobs"])
    assert (stopped["subcategory"], stopped["preemptedBy"], taker["preempted"]) == (
        "preempted",
        urgent,
        [victim],
    )


def test_another_persons_jobs_take_force_and_records_say_who_did_what(pool):
    [array] = pool.submit("{jobSetId: anns, jobs: [{command: sleep 600, array: 2}]}")
    job = f"{array}.1"
    pool.until_state(job, "Running")
    for words in (
        ["cancel", "--set", "anns"],
        ["requeue", job],
        ["reprioritize", "--priority", "3", array],
        ["retry", job],
    ):
        assert "belongs to ann@" in pool(*words, status=2, **BOB).stderr
    pool("reprioritize", "--priority", "3", array, "--force", **BOB)
    until(lambda: pool.json("show", job)["priority"] == 3)
    assert job in pool.json("requeue", array)["requeued"]
    until(lambda: len(pool.json("show", job)["attempts"]) == 2)
    pool("cancel", "--set", "anns", "--force", **BOB)
    pool("wait", array, status=1)
    record = pool.json("show", job)
    people = record["cancelledBy"], record["reprioritizedBy"], record["attempts"][0]["requeuedBy"]
    assert [each.partition("@")[0] for each in people] == ["bob", "bob", "ann"]
    assert "cancelled by bob@" in pool("show", array).stdout


def test_lists_and_accounts_go_by_person(pool):
    def listed(*flags):
        return {each["id"] for each in pool.json("ls", *flags)["jobs"]}

    burn = [sys.executable, "-Sc", "import time\nwhile time.process_time() < 0.5: pass"]
    busy = submit(pool, "--cpu", "2", "--gpu", "1", "--", *burn, LOGNAME="cy")
    pool("apply", "-f", pool.file(HARD_LIMIT | {"name": "hard"}))
    grown = submit(pool, "--memory", "32Mi", "--retry-policy", "hard", "--", *hog(40), LOGNAME="cy")
    failing = submit(pool, "--", "false", LOGNAME="cy")
    pool("wait", busy, grown, failing, status=1)
    pool("retry", failing, "--force")
    records = pool.json("wait", busy, grown, failing, status=1)["jobs"]
    assert records[2]["retriedBy"].startswith("ann@") and 0.5 <= records[0]["attempts"][0]["cpuSeconds"] < 1.5

    theirs = {busy, grown, failing}
    until(lambda: listed("--user", "cy", "--node", "a", "--since", "1h") == theirs)
    assert not (listed("--mine") | listed("--node", "b") | listed("--since", "2999-01-01")) & theirs

    report = pool.json("usage", "--by", "user")
    [row] = [each for each in report["rows"] if each["name"] == "cy"]
    cpu_seconds = sum(attempt["cpuSeconds"] for each in records for attempt in each["attempts"])
    assert (row["jobs"], row["jobsRescued"], report["unreadJobs"]) == (3, 1, 0)
    assert row["cpuHoursUsed"] == pytest.approx(cpu_seconds / 3600, abs=1e-6)
    assert 0 < row["cpuHoursWasted"] < row["cpuHoursBooked"] and row["gpuHoursBooked"] * 3600 >= 0.5
    printed = pool("usage", "--by", "user", "--csv")
    assert {each["user"]: each["jobs"] for each in csv.DictReader(printed.stdout.splitlines())}["cy"] == "3"
    assert "sees back to" in printed.stderr


def test_a_node_that_fails_its_check_takes_no_work_and_returns_by_itself(pool):
    def node():
        return pool.json("nodes")["nodes"][0]

    (pool.folder / "sick").write_text("the GPU fell off the bus")
    assert "the GPU fell off the bus" in until(node, lambda each: each["state"] == "Unhealthy")["reason"]
    job = submit(pool, "--", "true")
    until(lambda: "is unhealthy" in pool("why", job).stdout)
    (pool.folder / "sick").unlink()
    assert len(pool.json("wait", job)["jobs"][0]["attempts"]) == 1 and node()["state"] == "Ready"


def test_cpu_is_weighted_by_its_booking(pool):
    parent = own_cgroup("cpu")
    if not (parent and (parent / "cpu.shares").exists() and os.access(parent, os.W_OK)):
        pytest.skip("It needs a cpu cgroup of v1. `make test-cgroup2` has v2's case.")
    show = f"cat {parent}/$(grep -E '[:,]cpu[:,]' /proc/self/cgroup | sed 's|.*/||')/cpu.shares"
    done = pool.json("run", "--cpu", "250m", "--", "sh", "-c", f"{show} > $MULLIGAN_RESULT_FILE")
    if done["jobs"][0]["attempts"][0]["memoryEnforcement"] == "watchdog":
        pytest.skip("no memory cgroup can be made here")
    assert done["jobs"][0]["result"] == 256


def test_thread_counts_and_gpu_masks(pool):
    show = "--", "sh", "-c", "echo $OMP_NUM_THREADS/$OPENBLAS_NUM_THREADS/$CUDA_VISIBLE_DEVICES"
    unset = dict.fromkeys(pool.env.keys() & {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"})
    for name in unset:
        del pool.env[name]
    assert pool("run", "--cpu", "2", "--env", "OPENBLAS_NUM_THREADS=5", *show).stdout == "2/5/\n"
    for done in (
        pool("run", "--env", "CUDA_VISIBLE_DEVICES=1", *show),
        pool("run", *show, CUDA_VISIBLE_DEVICES="1"),
    ):
        assert done.stdout == "//\n" and "warning: " in done.stderr and "CUDA_VISIBLE_DEVICES" in done.stderr


def test_a_schedule_belongs_to_its_queue_and_its_owner(pool):
    def make(queue, when, **person):
        job = {"name": "nightly", "command": "true", "schedule": when}
        return pool("submit", pool.file({"queue": queue, "jobs": [job]}), **person).stderr

    def until_listed(*expected):
        def listed():
            found = pool.json("get", "schedules")["schedules"]
            return {
                (each["submittedBy"].partition("@")[0], each["queue"], each["schedule"]) for each in found
            }

        until(listed, lambda found: found == set(expected))

    pool("apply", "-f", pool.file("{kind: Queue, name: etl}"))
    make("default", "@yearly")
    assert "Made" in make("default", "@yearly", **BOB)
    assert "Replaced" in make("default", "@monthly", **BOB)
    assert "stays, beside this one" in make("etl", "@weekly")
    until_listed(("ann", "default", "@yearly"), ("bob", "default", "@monthly"), ("ann", "etl", "@weekly"))
    assert "--queue" in pool("delete", "schedule", "nightly", status=2).stderr
    pool("delete", "schedule", "nightly", "--queue", "default")
    # His own keeps its id, though the first is free again.
    assert "Replaced" in make("default", "@yearly", **BOB)
    pool("delete", "schedule", "nightly", **BOB)
    assert "belongs to ann" in pool("delete", "schedule", "nightly", status=2, **BOB).stderr
    until_listed(("ann", "etl", "@weekly"))
    pool("delete", "schedule", "nightly", "--force", **BOB)
    until_listed()
