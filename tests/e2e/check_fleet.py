"""`worker` and `node` as separate processes, each with its own home, against a bare Temporal server."""

import asyncio
import json
import os
import re
import signal
from bisect import bisect
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.payloads import size_problem
from support.histories import activities_in
from support.program import mulligan_in, shared_key
from support.specs import load
from support.waiting import is_alive, pid_in, until


@pytest.fixture
def machine(address, tmp_path):
    """Makes machines that share one new pool, whose worker is already running."""
    key = shared_key(tmp_path)
    with ExitStack() as machines:

        def make(name):
            return machines.enter_context(
                mulligan_in(tmp_path / name, TEMPORAL_ADDRESS=address, MULLIGAN_POOL=tmp_path.name, **key)
            )

        make("control").start("worker", until_said="Ready")
        yield make


def test_an_agent_that_is_killed_and_restarted_attaches_to_its_job(machine, tmp_path):
    user, host = machine("user"), machine("host")
    agent = host.start("node", "--name", "a", until_said="Ready")
    [job] = user.submit(
        {
            "jobs": [
                {
                    "command": f"echo $$ >> {tmp_path}/pid; pwd; until [ -e {tmp_path}/go ]; do sleep 0.05; done; seq 100000"
                }
            ]
        }
    )
    pid_in(tmp_path / "pid")
    assert "already has a node named a" in machine("other")("node", "--name", "a", status=2).stderr
    agent.kill()
    agent.wait()
    host.start("node", "--name", "a", until_said="Ready")
    (tmp_path / "go").touch()
    assert (
        len(user.json("wait", job)["jobs"][0]["attempts"]) == len((tmp_path / "pid").read_text().split()) == 1
    )
    scratch, *numbers = user("logs", job).stdout.split()
    assert scratch.startswith(str(host.home)) and numbers == [str(number + 1) for number in range(100_000)]


def test_an_agent_kills_what_a_killed_supervisor_left_of_a_job_that_has_ended(machine, address, tmp_path):
    user, host = machine("user"), machine("host")
    agent = host.start("node", "--name", "a", until_said="Ready")
    [job] = user.submit({"jobs": [{"command": f"echo $$ > {tmp_path}/pid; exec setsid sleep 600"}]})
    pid = pid_in(tmp_path / "pid")
    until(lambda: os.getsid(pid) == pid)
    agent.kill()
    agent.wait()
    psutil.Process(pid).parent().kill()

    async def terminate():
        await (await connect_to({"target_host": address})).get_workflow_handle(job).terminate()

    asyncio.run(terminate())
    assert is_alive(pid)
    host.start("node", "--name", "a", until_said="Ready")
    until(lambda: not is_alive(pid))


def test_a_frozen_node_pauses_its_attempt_before_the_job_runs_elsewhere_and_never_resumes_it(
    machine, tmp_path
):
    user, flags = machine("user"), ["--shared-dir", str(tmp_path), "--cpu"]
    frozen = machine("a").start("node", "--name", "a", *flags, "1", until_said="Ready")
    machine("b").start("node", "--name", "b", *flags, "2", until_said="Ready")
    user("apply", "-f", user.file("{kind: Settings, nodeLostAfter: 12s}"))
    user("run", "--", "true")
    wait = f"echo $$ > {tmp_path}/pid; until [ -e second ]; do sleep 0.05; done; touch {tmp_path}/overlap"
    work = f"if [ -e first ]; then touch second; else touch first; {wait}; fi"
    [job] = user.submit(
        {"jobs": [{"command": f'echo on $MULLIGAN_NODE; cd "$MULLIGAN_CHECKPOINT_DIR"; {work}'}]}
    )
    pid = pid_in(tmp_path / "pid")
    frozen.send_signal(signal.SIGSTOP)
    try:
        attempts = user.json("wait", job)["jobs"][0]["attempts"]
        assert [(each["node"], each["subcategory"]) for each in attempts] == [
            ("a", "lease-expired"),
            ("b", None),
        ]
        assert user("logs", job, "--attempt", "1").stdout.startswith("on a\n")
        assert [node["state"] for node in user.json("nodes")["nodes"]] == ["Away", "Ready"]
    finally:
        frozen.send_signal(signal.SIGCONT)
    until(lambda: user.json("nodes")["nodes"][0]["state"] == "Ready")
    until(lambda: not is_alive(pid))
    assert not (tmp_path / "overlap").exists()


def test_a_healthy_node_and_a_long_attempt_outlast_their_heartbeat_timeouts(machine, address):
    user = machine("user")
    user("apply", "-f", user.file("{kind: Settings, nodeLostAfter: 12s}"))
    agent = machine("host").start("node", "--name", "a", "--allow-unsigned", until_said="Ready")
    [job] = user.json("run", "--", "sleep", "20")["jobs"]

    async def calls():
        return await activities_in(await connect_to({"target_host": address}), job["id"])

    assert (asyncio.run(calls()), agent.said().partition("Ready")[2].count("\n")) == (
        ["run_attempt"] * 2,
        1,
    ), agent.said()


def test_the_largest_gang_that_is_accepted_runs_on_a_node_with_the_longest_name(machine):
    def gang(size):
        env = dict.fromkeys("AB", "x" * (size // 2))
        resources = {"cpu": "10m", "memory": "16Mi"}
        return {"jobs": [{"replicas": 32, "command": "true", "resources": resources, "env": env}]}

    def is_refused(size):
        spec = load(json.dumps(gang(size))).jobs[0][0].but(job_set_id="x" * 40)
        return size_problem(Envelope(spec=spec)) is not None

    user, largest = machine("user"), bisect(range(132_000), False, key=is_refused) - 1
    # With no key, nothing is sealed or compressed, and the sizes are as written.
    del user.env["MULLIGAN_KEY_FILE"]
    machine("host").start(
        "node", "--name", "n" * 100, "--cpu", "1", "--memory", "1Gi", "--allow-unsigned", until_said="Ready"
    )
    assert "over the limit of 4 MiB" in user("submit", user.file(gang(largest + 100)), status=2).stderr
    user("wait", *user.submit(gang(largest)))


def test_a_job_with_an_image_is_a_process_on_a_node_that_ignores_images(machine):
    user = machine("user")
    machine("host").start("node", "--name", "a", "--ignore-images", until_said="Ready")
    command = "echo $OMP_NUM_THREADS > $MULLIGAN_RESULT_FILE"
    [job] = user.submit({"jobs": [{"image": "any", "command": command, "resources": {"cpu": 1}}]})
    user("wait", job)
    record = user.json("show", job)
    assert (record["attempts"][0]["runtime"], record["result"]) == ("process", 1)
    assert "the scratch folder" in user("show", job).stdout
    assert [each["runtime"] for each in user.json("nodes")["nodes"]] == ["process"]


def test_a_node_with_no_key_does_not_start_until_it_has_run_the_command_in_its_error(machine):
    host = machine("host")
    del host.env["MULLIGAN_KEY_FILE"]
    [command] = re.findall("`mulligan (.*?)`", host("node", status=2).stderr)
    made = Path(host(*command.split()).stdout.strip())
    key = made.read_bytes()
    assert "already" in host(*command.split()).stderr and made.read_bytes() == key
    host.start("node", until_said="Ready")
    assert host("run", "--env", "A=b", "--", "printenv", "A").stdout == "b\n"
    assert "signed with its key" in machine("other")("run", "--", "true", status=1).stderr
