"""`mulligan run`, which starts and stops everything itself."""

import os
import signal
import socket

import pytest
from temporalio.api.enums.v1 import TimeoutType

from mulligan.client.internal.pool.connection import connect_to
from mulligan.client.internal.pool.stack_files import StackFiles
from support.program import HARD_LIMIT, hog
from support.specs import MI
from support.waiting import is_alive, pid_in, until

SLEEPER = ["sh", "-c", "echo $$ > pid; exec sleep 600"]


@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
def test_a_job_killed_at_a_hard_limit_runs_again_with_more(mulligan, enforcement):
    mulligan.env["MULLIGAN_ENFORCEMENT"] = enforcement
    job = {"command": hog(90), "resources": {"memory": "64Mi"}}
    report = mulligan.json("run", "-f", mulligan.file(HARD_LIMIT, {"jobs": [job]}))
    attempts = report["jobs"][0]["attempts"]
    assert [(each["memoryBytes"], each["category"], each["decision"]) for each in attempts] == [
        (64 * MI, "oom", "retry"),
        (128 * MI, None, None),
    ]
    assert [(each["failures"], each["probeCalls"]) for each in report["rounds"]] == [(1, 1)]
    assert enforcement == "auto" or attempts[0]["memoryEnforcement"] == "watchdog"
    until(mulligan.processes, lambda left: not left, seconds=10)


def test_the_job_gets_the_callers_directory_environment_and_streams_but_no_credentials(mulligan):
    script = 'echo "$PWD $GREETING $MULLIGAN_ATTEMPT $MULLIGAN_CPU ${TEMPORAL_API_KEY-none}"; echo oops >&2; exit 7'
    done = mulligan(
        "run",
        "--cpu",
        "250m",
        "--",
        "sh",
        "-c",
        script,
        status=7,
        GREETING="héllo",
        TEMPORAL_API_KEY="secret",
    )
    assert done.stdout == f"{mulligan.folder} héllo 1 0.25 none\n"
    assert done.stderr.startswith("oops\n") and "Failed. No rule of policy" in done.stderr


def test_two_runs_at_once_both_finish(mulligan):
    def meets(mine, theirs):
        return mulligan.start(
            "run",
            "--cpu",
            "100m",
            "--",
            "sh",
            "-c",
            f"touch {mine}; until [ -e {theirs} ]; do sleep 0.05; done",
        )

    runs = [meets("a", "b"), meets("b", "a")]
    assert [run.wait(120) for run in runs] == [0, 0], [run.said() for run in runs]
    until(mulligan.processes, lambda left: not left, seconds=10)


def test_runs_whose_nodes_differ_under_one_name_take_turns(mulligan):
    def file(cpu, command):
        return mulligan.file(
            {"kind": "Node", "name": "a", "resources": {"cpu": cpu}},
            {"jobs": [{"command": command, "resources": {"cpu": cpu}}]},
        )

    first = mulligan.start("run", "-f", file(1, "echo $$ > pid; until [ -e go ]; do sleep 0.05; done"))
    pid_in(mulligan.folder / "pid")
    second = mulligan.start("run", "-f", file(9, "true"), until_said="Waiting for another run")
    (mulligan.folder / "go").touch()
    assert (first.wait(120), second.wait(120)) == (0, 0), second.said()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_cancels_its_job_and_leaves_no_process(mulligan, number, status):
    run = mulligan.start("run", "--", *SLEEPER)
    pid = pid_in(mulligan.folder / "pid")
    os.killpg(run.pid, number)
    assert run.wait(120) == status
    assert number == signal.SIGKILL or not is_alive(pid)
    until(lambda: mulligan.processes() or is_alive(pid), lambda left: not left)
    mulligan.start("up", until_said="Ready")
    until(
        lambda: [job["state"] for job in mulligan.json("ls")["jobs"]], lambda states: states == ["Cancelled"]
    )


def test_a_bad_file_gets_its_line_and_starts_nothing(mulligan):
    file = mulligan.file("jobs:\n  - command: touch ran\n  - command: 'true'\n    timeLimt: 1h")
    assert (
        f"{file}:4: jobs[1].timeLimt: unknown field 'timeLimt'. Did you mean 'timeLimit'?"
        in mulligan("run", "-f", file, status=2).stderr
    )
    assert not mulligan.home.exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "--memory", "512m", "--", "true"], "--memory: '512m' means"),
        (["run", "--time-limit", "0", "--", "true"], "--time-limit: it must be longer"),
        (["show", b"\xff"], "not UTF-8"),
        (["run"], "nothing to run"),
        (["run", "-f", "absent.yaml"], "No such file"),
        (["ls", "--pool", "a.b"], "not a valid name"),
        (["get", "qeues"], "Did you mean 'queues'?"),
        (["cancel"], "--set"),
        (["node", "--label", "east"], "east=VALUE"),
    ],
)
def test_a_bad_flag_exits_with_2(mulligan, arguments, said):
    assert said in mulligan(*arguments, status=2).stderr


def test_an_unreachable_server_is_named(mulligan):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in mulligan("run", "--", "true", status=3, TEMPORAL_ADDRESS=address).stderr
    assert "mulligan up" in mulligan("ls", status=3).stderr


async def test_a_later_run_waits_for_no_task_that_an_earlier_one_left_unfinished(mulligan):
    for _ in range(2):
        mulligan("run", "--", "true")
    mulligan.start("up", until_said="Ready")
    mulligan("wait", *mulligan.submit("jobs: [{command: 'true'}]"))
    client = await connect_to({"target_host": StackFiles(mulligan.home).running_at().address})
    histories = client.list_workflows("WorkflowType = 'PoolWorkflow'").map_histories()
    events = [event async for history in histories for event in history.events]
    timeouts = {event.workflow_task_timed_out_event_attributes.timeout_type for event in events}
    assert events and TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE not in timeouts


def test_a_stopped_stacks_database_is_whole_in_one_file(mulligan):
    job = mulligan.json("run", "--", "true")["jobs"][0]["id"]
    until(lambda: not mulligan.processes())
    for each in mulligan.home.glob("temporal.db-*"):
        each.unlink()
    mulligan.start("up", until_said="Ready")
    assert mulligan.json("show", job)["state"] == "Succeeded"


def test_scripts_and_odd_bytes_reach_a_job_and_what_it_left_running_is_told(mulligan):
    script = "#!/usr/bin/env bash\r\n[[ $PLACE == $'caf\\xe9' && -e ready ]] || exit 1\r\nsleep 600 &\r\n"
    job = {"init": "#!/bin/bash -e\n[[ -d . ]]; touch ready", "command": script, "gracePeriod": 0.2}
    file = mulligan.file({"jobs": [job]})
    said = mulligan("run", "-f", file, PLACE=os.fsdecode(b"caf\xe9")).stderr
    assert "bash: succeeded" in said and "Killed what the command left running" in said
    assert {each.name for each in mulligan.folder.iterdir()} == {"0.yaml", "home", "ready"}
