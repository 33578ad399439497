"""The commands, against one `mulligan up`."""

import asyncio
import json
import os
import signal
import time
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest, TerminateWorkflowExecutionRequest
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from mulligan.activities.temporal import rpc
from mulligan.client import Client, InputError, Job
from mulligan.client.internal.jobs.job_search import JobSearch, Selection
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to
from mulligan.client.internal.pool.converter import CONVERTER
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.spec.job import JobSpec
from mulligan.workflows.array import ArrayWorkflow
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


@pytest.fixture
async def temporal(mulligan):
    return await connect_to({"target_host": StackFiles(mulligan.home).running_at().address})


async def eventually(look, holds=bool):
    async with asyncio.timeout(90):
        while not holds(seen := await look()):
            await asyncio.sleep(0.05)
    return seen


async def reset(temporal, job):
    """To its first workflow task, as the UI's button does."""
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=job),
        workflow_task_finish_event_id=4,
        request_id=str(uuid.uuid4()),
    )
    await temporal.workflow_service.reset_workflow_execution(request)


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
    shown = mulligan.json("show", job)
    assert (shown.pop("use"), [each["attempt"] for each in shown.pop("curves")]) == ([], [1, 2])
    assert report["jobs"] == [shown]
    assert [mulligan("logs", job, *flags).stdout for flags in ([], ["--attempt", "1"], ["-f"])] == [
        "try 2\n",
        "try 1\n",
        "try 2\n",
    ]
    assert "[bold]x" in mulligan("show", job).stdout
    until(lambda: job in mulligan("ls", "--set", job_set, "--state", "succeeded").stdout)
    until(lambda: report["rounds"][0] in mulligan.json("rounds")["rounds"])
    again = mulligan("submit", "--json", mulligan.file({"jobs": [entry | {"name": "another"}]}))
    assert json.loads(again.stdout)["jobs"] == [
        {"id": job, "name": "[bold]x", "queue": "default", "jobSetId": job_set, "created": False}
    ]
    assert f"{job} is [bold]x, in queue default and job set {job_set}." in again.stderr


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
                NOWHERE | {"priority": 7, "array": 1_000_000, "maxParallel": 3, "pack": 1},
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
    listed = until(lambda: mulligan("ls", "--state", "running").stdout, lambda text: f"{array}.0" in text)
    assert f"{array}.1" not in listed and "pack-" not in listed
    assert f"in the pack {array}.pack-0" in mulligan("why", f"{array}.1").stdout
    assert "has not run" in mulligan("logs", f"{array}.1").stderr
    assert "no log of its own" in mulligan("logs", f"{array}.pack-0").stderr
    assert "has not come to it" in mulligan("why", f"{array}.3").stdout
    waiting = mulligan.start("wait", f"{array}.3")
    go.touch()
    assert waiting.wait(120) == 0, waiting.said()


async def test_a_selection_finds_its_own_jobs_and_no_others_whatever_quotes_it_holds(mulligan, temporal):
    long = '"' * 90
    values = [
        "o",
        "O",
        "o'",
        "'o",
        "'o'",
        "o''",
        "o''k",
        "o'k",
        "'",
        "''",
        "o%",
        "o_",
        "o\\",
        long + "a",
        long + "b",
    ]
    pool = PoolClient(temporal, "unserved")
    search = JobSearch(pool)
    await pool.register_attributes()
    for value in values:
        spec = JobSpec(command="true", name=value, queue=value, job_set_id=value)
        await rpc.start_job(temporal, f"{value}.0", Envelope(pool=pool.name, spec=spec))

    async def listed(**selection):
        return [(each.id, each.job_set_id) async for each in search.listings(Selection(**selection))]

    await eventually(listed, lambda found: len(found) == len(values))
    for value in values:
        for field in ("job_set", "queue", "name", "array"):
            assert await listed(**{field: value}) == [(f"{value}.0", value)]
    assert mulligan.json("cancel", "--pool", pool.name, "--set", "o'") == {"cancelled": ["o'.0"]}


async def test_an_interrupted_submit_says_what_it_left(mulligan, temporal):
    async def live():
        return (await temporal.count_workflows("MulliganPool = 'cut'")).count

    submit = mulligan.start("submit", "--pool", "cut", mulligan.file({"jobs": [NOWHERE] * 1000}))
    await eventually(live)
    submit.send_signal(signal.SIGTERM)
    assert submit.wait(60) == 143
    left = int(submit.said().partition("It left ")[2].split()[0])
    await eventually(live, left.__eq__)
    [job] = mulligan.json("ls", "--pool", "cut", "--limit", "1")["jobs"]
    assert f"`mulligan cancel --set {job['jobSetId']} --pool cut`" in submit.said()


async def test_a_gang_over_the_limit_is_refused_and_one_stored_earlier_still_reaches_its_nodes(temporal):
    client, env = Client(temporal), {"V": "😀" * 60_000}
    with pytest.raises(InputError, match="at most 17 replicas"):
        await client.submit(Job("true", replicas=20, env=env))
    spec = JobSpec(command="true", replicas=20, env=env, resources={"cpu": 0, "memory": "1Mi"})
    await rpc.start_job(temporal, "foreign-gang", envelope := Envelope(spec=spec))
    with pytest.raises(InputError, match=r"Invalid job: spec\.replicas: .* at most 17 replicas"):
        await client.wait("foreign-gang")
    progress = JobMachine("stored-gang", envelope, time.time()).progress
    await rpc.start_job(temporal, "stored-gang", envelope.but(progress=progress))
    record = await client.wait("stored-gang", timeout=60)
    # It is unsigned, so its node refuses it.
    assert (len(record.attempts[0].replicas), record.attempts[0].subcategory) == (20, "refused")


async def test_a_job_that_the_server_terminated_has_a_record_with_the_cause(mulligan, temporal):
    client = Client(temporal)
    [job] = mulligan.submit({"jobs": [{"command": "echo $$ > to-be-terminated; exec sleep 600"}]})
    pid_in(mulligan.folder / "to-be-terminated")
    request = TerminateWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=job),
        reason="GrpcMessageTooLarge",
        identity="history-service",
    )
    await temporal.workflow_service.terminate_workflow_execution(request)
    record = await client.wait(job, timeout=60)
    assert (record.state, record) == ("Cancelled", await client.get(job))
    assert "The cause: GrpcMessageTooLarge." in record.message


async def test_a_job_that_is_reset_goes_on_as_it_was_and_its_node_runs_nothing_twice(mulligan, temporal):
    client, starts, go = Client(temporal), mulligan.folder / "starts", mulligan.folder / "reset-go"
    starts.touch()
    waiting, running, finished = mulligan.submit(
        {
            "jobSetId": "reset",
            "jobs": [
                NOWHERE,
                {"command": f"echo running >> {starts}; until [ -e {go} ]; do sleep 0.1; done"},
                # Another node would have no record of its attempt, and would run it.
                {"command": f"echo finished >> {starts}", "nodeSelector": {"name": "a"}},
            ],
        }
    )
    await client.wait(finished)
    await eventually(lambda: client.get(waiting), lambda record: record.message)
    until(lambda: "running" in starts.read_text())
    for job in (waiting, running, finished):
        await reset(temporal, job)
    await eventually(lambda: client.get(running), lambda record: record.state == "Running")
    assert (await client.get(waiting)).state == "Queued"
    assert mulligan.json("ls", "--set", "reset", "--state", "cancelled") == {"jobs": []}
    go.touch()
    await client.cancel(waiting)
    records = [await client.wait(job) for job in (waiting, running, finished)]
    assert [(each.state, len(each.attempts)) for each in records] == [
        ("Cancelled", 0),
        ("Succeeded", 1),
        ("Succeeded", 1),
    ]
    assert sorted(starts.read_text().split()) == ["finished", "running"]
    await eventually(PoolClient(temporal, "default").job_sets, lambda sets: "reset" not in str(sets))


@pytest.mark.parametrize("pack", [None, 2])
async def test_an_array_that_is_reset_counts_the_jobs_that_had_ended(mulligan, temporal, pack):
    client, starts, go = Client(temporal), mulligan.folder / f"starts-{pack}", mulligan.folder / f"go-{pack}"
    wait = f"until [ $MULLIGAN_INDEX != 4 ] || [ -e {go} ]; do sleep 0.1; done"
    command = f"echo $MULLIGAN_INDEX >> {starts}; {wait}; [ $MULLIGAN_INDEX != 1 ]"
    [array] = mulligan.submit(
        {"jobs": [{"command": command, "array": 6, "pack": pack, "maxParallel": 2, "failFast": True}]}
    )
    await eventually(lambda: client.get(array), lambda record: record.failed and record.succeeded >= 3)
    await reset(temporal, array)
    go.touch()
    record = await client.wait(array, timeout=60)
    assert (record.succeeded, record.failed, record.cancelled) == (5, 1, 0)
    assert sorted(starts.read_text().split()) == list("012345")
    replayer = Replayer(
        workflows=[ArrayWorkflow], data_converter=CONVERTER, workflow_runner=UnsandboxedWorkflowRunner()
    )
    await replayer.replay_workflow(await temporal.get_workflow_handle(array).fetch_history())
