"""The commands, against one `mulligan up`."""

import json
import os

import pytest

from support.program import mulligan_in
from support.waiting import is_alive, pid_in, until

NODES = [
    {"kind": "Node", "name": name, "resources": {"cpu": 2, "memory": "4Gi"}, "labels": {"name": name}}
    for name in "ab"
]
NOWHERE = {"command": "true", "nodeSelector": {"name": "none"}}


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("up")) as program:
        program.start(
            "up", "-f", program.file(*NODES, {"kind": "Settings", "waitForNodes": True}), until_said="Ready"
        )
        yield program


def test_a_job_can_be_submitted_awaited_listed_shown_and_read(mulligan):
    job_set = """it's "a" \\ set' OR 1=1 é"""
    policy = {"kind": "RetryPolicy", "name": "again", "retryLimit": 1, "defaultAction": "Retry"}
    mulligan("apply", "-f", mulligan.file(policy))
    entry = {
        "name": "[bold]x",
        "command": "echo try $MULLIGAN_ATTEMPT; [ $MULLIGAN_ATTEMPT = 2 ]",
        "retryPolicy": "again",
        "clientId": "once",
    }
    [job] = mulligan.submit({"jobSetId": job_set, "jobs": [entry]})
    report = mulligan.json("wait", "--set", job_set)
    assert report["jobs"] == [mulligan.json("show", job)]
    assert [mulligan("logs", job, *flags).stdout for flags in ([], ["--attempt", "1"], ["-f"])] == [
        "try 2\n",
        "try 1\n",
        "try 2\n",
    ]
    assert "[bold]x" in mulligan("show", job).stdout
    until(lambda: job in mulligan("ls", "--set", job_set, "--state", "succeeded").stdout)
    until(lambda: report["rounds"][0] in mulligan.json("rounds")["rounds"])
    assert mulligan.submit({"jobs": [entry | {"name": "another"}]}) == [job]


def test_what_get_prints_can_be_applied_and_what_is_in_use_cannot_be_deleted(mulligan):
    mulligan(
        "apply",
        "-f",
        mulligan.file(
            "{kind: RetryPolicy, name: kept, retryLimit: 2, backoff: {maxDelay: 90m}}",
            "{kind: Queue, name: user, retryPolicies: [kept]}",
        ),
    )
    before = mulligan.json("get")
    mulligan("apply", "-f", mulligan.file(mulligan("get").stdout))
    assert mulligan.json("get") == before
    assert "in use by queue user" in mulligan("delete", "policy", "kept", status=2).stderr
    mulligan("delete", "queue", "user")
    [job] = mulligan.submit({"jobs": [NOWHERE | {"retryPolicy": "kept"}]})
    assert f"in use by job {job}" in mulligan("delete", "policy", "kept", status=2).stderr
    mulligan("cancel", job)
    mulligan("wait", job, status=1)
    mulligan("delete", "policy", "kept")
    mulligan("get", "policy", "kept", status=2)


def test_a_file_with_an_error_applies_and_submits_nothing(mulligan):
    file = mulligan.file(
        {"kind": "Queue", "name": "never"},
        {"jobSetId": "never", "jobs": [{"command": "true"}, {"command": "true", "retryPolicy": "nightly"}]},
    )
    assert "nightly" in mulligan("run", "-f", file, status=2).stderr
    assert "never" not in mulligan("get", "queues").stdout + mulligan("ls").stdout


def test_a_run_that_joins_the_stack_keeps_its_own_umask_and_enforcement(mulligan):
    before = os.umask(0o027)
    try:
        done = mulligan("run", "--json", "--", "sh", "-c", "umask", MULLIGAN_ENFORCEMENT="watchdog")
    finally:
        os.umask(before)
    assert (done.stderr, json.loads(done.stdout)["jobs"][0]["attempts"][0]["memoryEnforcement"]) == (
        "0027\n",
        "watchdog",
    )


def test_a_runs_nodes_do_not_stay(mulligan):
    mulligan(
        "run",
        "-f",
        mulligan.file(
            {"kind": "Node", "name": "guest", "labels": {"name": "guest"}},
            {"jobs": [{"command": "true", "nodeSelector": {"name": "guest"}}]},
        ),
    )
    assert [node["name"] for node in mulligan.json("nodes")["nodes"]] == ["a", "b"]


def test_a_gang_is_stopped_whole_and_its_replicas_know_each_other(mulligan):
    command = "echo $MULLIGAN_RANK of $MULLIGAN_REPLICAS at $MULLIGAN_LEADER_ADDRESS; echo $$ > gang-$MULLIGAN_RANK; exec sleep 600"
    [job] = mulligan.submit({"jobs": [{"command": command, "replicas": 3}]})
    pids = [pid_in(mulligan.folder / f"gang-{rank}") for rank in range(3)]
    mulligan("cancel", job)
    [record] = mulligan.json("wait", job, status=1)["jobs"]
    assert (record["state"], [each["node"] for each in record["attempts"][0]["replicas"]]) == (
        "Cancelled",
        ["a", "a", "b"],
    )
    assert not any(map(is_alive, pids))
    assert mulligan("logs", job, "--rank", "2").stdout == "2 of 3 at 127.0.0.1\n"


def test_a_set_can_be_reprioritized_explained_and_cancelled_with_its_arrays(mulligan):
    single, array = mulligan.submit(
        {
            "jobSetId": "stuck",
            "jobs": [
                NOWHERE | {"priority": 5},
                NOWHERE | {"priority": 7, "array": 1_000_000, "maxParallel": 3},
            ],
        }
    )

    def stuck():
        return [
            (each["waiting"], each["topPriority"])
            for each in mulligan.json("get", "jobsets", "stuck")["jobSets"]
        ]

    until(stuck, [(4, 5)].__eq__)
    mulligan("reprioritize", "--set", "stuck", "--priority", "-2")
    until(stuck, [(4, -2)].__eq__)
    mulligan("reprioritize", f"{array}.2", "--priority", "9")
    mulligan("reprioritize", array, "--priority", "-2")
    until(lambda: mulligan.json("show", f"{array}.2")["priority"] == -2)
    assert "lacks the label name=none" in mulligan("why", single).stdout
    mulligan("cancel", "--set", "stuck")
    assert "1000001 cancelled" in mulligan("wait", "--set", "stuck", status=1).stderr
    assert (stuck(), mulligan.json("show", array)["started"]) == ([], 3)


def test_a_drained_job_waits_for_its_node_and_runs_again_at_no_cost(mulligan):
    command = "[ $MULLIGAN_ATTEMPT = 2 ] || { trap 'exit 0' TERM; echo $$ > drained; sleep 600 & wait; }"
    [job] = mulligan.submit({"jobs": [{"command": command, "nodeSelector": {"name": "b"}, "failFast": True}]})
    pid = pid_in(mulligan.folder / "drained")
    mulligan("drain", "b")
    assert not is_alive(pid)
    assert [node["state"] for node in mulligan.json("nodes")["nodes"]] == ["Ready", "Cordoned"]
    until(lambda: "1 of 2 is cordoned" in mulligan("why", job).stdout)
    mulligan("uncordon", "b")
    first, second = mulligan.json("wait", job)["jobs"][0]["attempts"]
    assert (first["exitCode"], first["subcategory"], first["decision"], second["exitCode"]) == (
        0,
        "drained",
        "requeue",
        0,
    )


def test_retry_runs_only_the_failed_jobs_again_with_a_fresh_budget_and_their_grown_size(mulligan):
    rule = "{action: Retry, onExitCodes: {values: [1]}, mutate: {resources: {memory: {factor: 2}}}}"
    mulligan(
        "apply", "-f", mulligan.file(f"{{kind: RetryPolicy, name: once, retryLimit: 1, rules: [{rule}]}}")
    )
    job = {
        "command": '[ "$MULLIGAN_INDEX" = 0 ] || [ $MULLIGAN_ATTEMPT = 4 ]',
        "retryPolicy": "once",
        "resources": {"memory": "8Mi"},
    }
    single, array = mulligan.submit({"jobSetId": "second", "jobs": [job, job | {"array": 3}]})
    mulligan("wait", "--set", "second", status=1)
    until(lambda: len(mulligan.json("ls", "--set", "second", "--state", "failed")["jobs"]) == 4)
    assert sorted(mulligan.json("retry", "--set", "second")["retried"]) == sorted(
        [single, f"{array}.1", f"{array}.2"]
    )
    sizes = [
        [each["memoryBytes"] >> 20 for each in job["attempts"]]
        for job in mulligan.json("wait", single, array)["jobs"]
    ]
    assert sizes == [[8, 16, 16, 32], [8], [8, 16, 16, 32], [8, 16, 16, 32]]
    until(
        lambda: [job["state"] for job in mulligan.json("ls", "--set", "second")["jobs"]] == ["Succeeded"] * 5
    )
    assert mulligan.json("ls", "--set", "second", "--state", "failed") == {"jobs": []}


def test_clearing_a_cooldown_wakes_its_job_and_stats_tell_the_story(mulligan):
    policy = "{kind: RetryPolicy, name: cool, retryLimit: 1, defaultAction: Retry, cooldown: {afterFailures: 1, delay: 1h}, rules: [{action: Fail, onCategory: ooom}]}"
    assert "nothing produces the category 'ooom'" in mulligan("apply", "-f", mulligan.file(policy)).stderr
    [job] = mulligan.submit(
        {"jobs": [{"template": "loop", "command": "[ $MULLIGAN_ATTEMPT = 2 ]", "retryPolicy": "cool"}]}
    )
    until(
        lambda: (
            "cooling down" in mulligan("why", job).stdout
            and job in mulligan("ls", "--state", "backoff").stdout
        )
    )
    mulligan("cooldown", "clear", "loop")
    mulligan("wait", job)
    [stats] = mulligan.json("stats", "loop")["templates"]
    assert (stats["attempts"], stats["successes"], stats["lastState"], stats["retriesInARow"]) == (
        2,
        1,
        "Succeeded",
        0,
    )
    assert "up to 51.2Mi |" + "#" * 40 + " 1" in mulligan("stats", "loop").stdout


def test_an_index_in_a_pack_or_yet_to_come_says_so(mulligan):
    go = mulligan.folder / "go"
    [array] = mulligan.submit(
        {
            "jobs": [
                {"command": f"until [ -e {go} ]; do sleep 0.1; done", "array": 4, "pack": 2, "maxParallel": 1}
            ]
        }
    )
    until(lambda: f"{array}.pack-0" in mulligan("ls", "--state", "running").stdout)
    assert f"in the pack {array}.pack-0" in mulligan("why", f"{array}.1").stdout
    assert f"in the pack {array}.pack-0" in mulligan("logs", f"{array}.1").stderr
    assert "no log of its own" in mulligan("logs", f"{array}.pack-0").stderr
    assert "has not come to it" in mulligan("why", f"{array}.3").stdout
    assert "not a job yet" in mulligan("cancel", f"{array}.3", status=2).stderr
    waiting = mulligan.start("wait", f"{array}.3")
    go.touch()
    assert waiting.wait(120) == 0, waiting.said()
