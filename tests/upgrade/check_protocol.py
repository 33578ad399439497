"""Processes that are left behind by an upgrade: those of 0.4.0 beside ours, and ours beside the next protocol's."""

import asyncio

import pytest

from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.protocol import NODE_IS_BEHIND, PROTOCOL
from support.program import mulligan_in, shared_key
from support.releases import changed_release, past_release
from support.server import bare_server
from support.waiting import until

pytestmark = pytest.mark.timeout(600)
NEWER = "pool default is run by a newer release of Mulligan, so upgrade this one."


@pytest.fixture
def user(tmp_path):
    with (
        bare_server(tmp_path) as address,
        mulligan_in(tmp_path / "user", TEMPORAL_ADDRESS=address, **shared_key(tmp_path)) as program,
    ):
        yield program


@pytest.fixture(scope="module")
def release_with_levels(tmp_path_factory):
    return past_release("0.4.0", tmp_path_factory.mktemp("old"))


def stop(process):
    process.terminate()
    assert process.wait() == 0


def held(folder, name, **fields):
    """A job that counts its starts, and runs until the file `go` exists."""
    command = f"echo >> {folder}/{name}.starts; until [ -e {folder}/go ]; do sleep 0.2; done"
    return {"name": name, "command": command, "resources": {"cpu": "100m", "memory": "32Mi"}, **fields}


def assert_node_gets_no_work_until_upgraded(user, agent, running):
    until(
        lambda: (
            [(each["state"], each["reason"]) for each in user.json("nodes")["nodes"]]
            == [("Unhealthy", NODE_IS_BEHIND)]
        )
    )
    [waiting] = user.submit({"jobs": [{"command": "true"}]})
    until(lambda: NODE_IS_BEHIND in user("why", waiting).stdout)
    (user.folder / "go").touch()
    user("wait", running)
    assert user.json("show", waiting)["attempts"] == []
    stop(agent)
    user.start("node", "--name", "a", until_said="Ready")
    user("wait", waiting)
    assert len(user.json("show", running)["attempts"]) == 1
    assert (user.folder / "running.starts").read_text() == "\n"


def test_what_is_behind_the_next_protocol_stops_but_a_node_finishes_its_attempts(user, tmp_path):
    worker = user.start("worker", until_said="Ready")
    agent = user.start("node", "--name", "a", until_said="Ready")
    [running] = user.submit({"jobs": [held(user.folder, "running")]})
    user.until_state(running, "Running")

    later = changed_release(tmp_path / "later", revision=REVISION + 1, protocol=PROTOCOL + 1)
    user.env["PYTHONPATH"] = later
    for command in (["submit", "--", "true"], ["why", running], ["retry", running]):
        assert "is run by an older release" in user(*command, status=2).stderr
    user.start("worker", until_said="Ready")
    assert until(worker.poll) == 2 and NEWER in worker.said()
    for command in (["ls"], ["show", running], ["submit", "--", "true"], ["cancel", running], ["worker"]):
        assert user(*command, status=2, PYTHONPATH="").stderr.endswith(f"{NEWER}\n")
    stop(agent)
    user.env["PYTHONPATH"] = ""
    agent = user.start("node", "--name", "a", until_said=NODE_IS_BEHIND)
    user.env["PYTHONPATH"] = later
    assert_node_gets_no_work_until_upgraded(user, agent, running)


def test_the_jobs_and_schedules_on_the_second_task_queue_go_on(user, release_with_levels, tmp_path):
    """0.4.0 put there whatever used a field that 0.3.0 lacked. Here its node is upgraded last."""
    user.env["PYTHONPATH"] = release_with_levels
    worker = user.start("worker", until_said="Ready")
    agent = user.start("node", "--name", "a", until_said="Ready")
    user("apply", "-f", user.file({"kind": "Settings", "store": str(tmp_path / "store")}))
    (user.folder / "data.txt").write_text("stored before")
    running, sweep, follower = user.submit(
        {
            "jobs": [
                held(user.folder, "running"),
                held(user.folder, "sweep", matrix={"n": [1, 2, 3]}, maxParallel=1),
                {
                    "command": "cp data.txt copy.txt",
                    "inputs": "data.txt",
                    "outputs": "copy.txt",
                    "afterAny": "sweep",
                },
            ]
        }
    )
    user.submit(
        {"jobs": [{"name": "tick", "command": "true", "resources": {"cpu": 0}, "schedule": "@every 5s"}]}
    )
    for job in (running, f"{sweep}.0"):
        user.until_state(job, "Running")
    assert task_queues_of(user, running, sweep, follower) == {"mulligan.default.jobs.l2"}

    stop(worker)
    user.env["PYTHONPATH"] = ""
    user.start("worker", until_said="Ready")
    assert_node_gets_no_work_until_upgraded(user, agent, running)
    user("wait", sweep, follower)
    assert (user.folder / "sweep.starts").read_text() == "\n" * 3
    user("fetch", follower, "--to", "fetched")
    assert [each.read_text() for each in (user.folder / "fetched").rglob("copy.txt")] == ["stored before"]

    def ticks():
        return len(user.json("ls", "--name", "tick", "--state", "succeeded")["jobs"])

    before = ticks()
    until(lambda: ticks() > before)


def task_queues_of(user, *jobs):
    async def look():
        client = await connect_to({"target_host": user.env["TEMPORAL_ADDRESS"]})
        return {(await client.get_workflow_handle(job).describe()).task_queue for job in jobs}

    return asyncio.run(look())


def test_a_stack_of_an_older_release_is_left_as_it_is_and_can_be_stopped(user, release_with_levels):
    del user.env["TEMPORAL_ADDRESS"]
    user.env["PYTHONPATH"] = release_with_levels
    up = user.start("up", until_said="Ready")
    with_a_node = user.file({"kind": "Node", "name": "n"}, {"jobs": [{"command": "true"}]})
    for command in (["run", "-f", with_a_node], ["up", "--detach"], ["ls"]):
        assert "is run by an older release" in user(*command, status=2, PYTHONPATH="").stderr
    user("run", "--", "true")
    user("down", PYTHONPATH="")
    assert up.wait() == 0
