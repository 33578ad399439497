"""A fleet whose node `a` has a small disk."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from support.disks import small_disk
from support.program import mulligan_in, shared_key
from support.waiting import pid_in, until


@pytest.fixture
def machine(address, tmp_path):
    key = shared_key(tmp_path)
    with small_disk(tmp_path / "a"), ExitStack() as machines:

        def make(name):
            return machines.enter_context(
                mulligan_in(tmp_path / name, TEMPORAL_ADDRESS=address, MULLIGAN_POOL=tmp_path.name, **key)
            )

        make("control").start("worker", until_said="Ready")
        make("a").start("node", "--name", "a", "--cpu", "4", until_said="Ready")
        yield make


def test_a_victim_moves_on_for_free_and_the_node_frees_what_the_culprit_left(machine, tmp_path):
    user = machine("user")
    waiting = f"echo $$ > {tmp_path}/pid; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    user("apply", "-f", user.file({"kind": "RetryPolicy", "name": "never", "retryLimit": 0}))
    [victim] = user.submit(
        {"jobs": [{"command": f"{waiting}; head -c 1M /dev/zero > small", "retryPolicy": "never"}]},
    )
    pid_in(tmp_path / "pid")
    machine("b").start("node", "--name", "b", until_said="Ready")
    filling = (
        f"cat /dev/zero > big; touch {tmp_path}/go; until [ -e {tmp_path}/end ]; do sleep 0.05; done; false"
    )
    [culprit] = user.submit({"jobs": [{"command": filling, "nodes": ["a"]}]})
    until(lambda: user.json("show", victim)["attempts"][0]["decision"])
    (tmp_path / "end").touch()
    [failed] = user.json("wait", culprit, status=1)["jobs"][0]["attempts"]
    assert failed["decision"] == "fail_default" and "had itself taken" in failed["message"]

    gang = {"command": "touch made", "replicas": 2, "nodes": ["a"]}
    needs_6 = "head -c 6M /dev/zero > big; [ $MULLIGAN_DISK_BYTES -gt 7000000 ] || sleep 600"
    later = user.submit({"jobs": [gang, {"command": needs_6, "resources": {"disk": "4Mi"}, "nodes": ["a"]}]})
    moved, gang, grown = (user.json("wait", job)["jobs"][0]["attempts"] for job in (victim, *later))
    assert [(each["node"], each["subcategory"]) for each in moved] == [("a", "disk-full"), ("b", None)]
    assert [each["category"] for each in grown if each["category"] != "internal"] == ["disk", None]
    assert not Path(failed["scratch"]).exists() and not Path(grown[-1]["scratch"]).exists()
    until(lambda: not Path(gang[-1]["scratch"]).exists())
    assert 40 << 20 < int(user.json("nodes")["nodes"][0]["resources"]["disk"]) < 64 << 20
