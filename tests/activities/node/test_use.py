"""What a node's agent adds to an attempt's use, and to whom it shows that."""

import asyncio
import os
import time

import pytest
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.node.files.use_files import curve_file, gpu_file
from mulligan.activities.node.kept_use import read_kept_use
from mulligan.activities.node.kubernetes.pod_curve import PodCurve
from mulligan.activities.node.logs import LogActivities
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trust import Trust
from mulligan.engine.attempt.kept_use import CurrentUses
from mulligan.engine.attempt.keys import PersonKey, nodes_key_of, secret_with_nodes
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import LogRequest
from mulligan.engine.attempt.sealing import opened_chunk
from mulligan.engine.attempt.signature import signed_query
from mulligan.engine.attempt.use_stretches import Stretch, Stretches
from mulligan.engine.model import moment, timestamp
from mulligan.engine.pods.memory_use import cpu_readings
from mulligan.engine.spec.node import NodeSpec, Runtime
from support.node_rig import Node, request_for
from support.specs import MI
from support.waiting import until

KEY = b"0123456789abcdef"


@pytest.fixture
async def node(tmp_path):
    await (node := Node(tmp_path)).restart()
    yield node
    node.close()


async def test_a_person_is_shown_the_use_of_their_own_jobs_alone(tmp_path):
    alice, dirs = PersonKey("alice", bytes(32), nodes_key_of(KEY)), NodeDirs(tmp_path / "node")
    (people := tmp_path / "people").touch(0o600)
    people.write_text(str(alice.person))
    setup = NodeSetup(
        pool="p", spec=NodeSpec(name="a").but(runtime=Runtime.POD), address="", dirs=dirs, cgroup_parent=None,
        trust=Trust(KEY), options=lambda: NodeOptions(people_file=str(people)), inheritance=None,
    )  # fmt: skip
    hers, his = attempts = [
        AttemptId(job=name, submitted_at=moment(0), number=1) for name in ("alice", "bob")
    ]
    for each in attempts:
        dirs.log(each).mkdir(parents=True)
        write_json(dirs.log(each).parent / "signer.json", {"identity": "", "account": each.job})
        use = Stretches([Stretch(1, 7, 9, 9)]).so_far(at=time.time(), cpu_seconds=1, has_ended=False)
        write_json(curve_file(dirs.log(each)), use.as_stored())

    async def ask(**fields):
        chunk = await LogActivities(setup).read(signed_query(alice, LogRequest(pool="p", node="a", **fields)))
        assert chunk.is_encrypted
        return opened_chunk(chunk, secret_with_nodes(alice)).data

    uses = CurrentUses.model_validate_json(await ask(id=his, uses_of=(his, hers))).uses
    assert [each and each.memory_bytes for each in uses] == [None, 7]
    assert await ask(id=hers, of_use=True)
    with pytest.raises(ApplicationError, match="only to whoever sent it"):
        await ask(id=his, of_use=True)


async def test_only_an_attempt_with_gpus_is_told_what_nvidia_smi_says(node, tmp_path, monkeypatch):
    (stand_in := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0, GPU-a, 25, 100, T4")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    command = "until [ -e $OUT/go ]; do sleep 0.05; done"
    requests = request_for(command, job="plain"), request_for(command, gpus=(0,))
    calls = [asyncio.create_task(node.call(each)) for each in requests]
    plain, with_gpu = (gpu_file(node.dirs.attempt(each.id).path) for each in requests)
    await asyncio.to_thread(until, with_gpu.exists)
    (tmp_path / "go").touch()
    await asyncio.gather(*calls)
    assert "GPU-a, 25" in with_gpu.read_text() and not plain.exists()


async def test_an_attempt_ends_while_nvidia_smi_hangs(node, tmp_path, monkeypatch):
    hangs = f"#!/bin/sh\ntouch {tmp_path}/asked; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    (stand_in := tmp_path / "nvidia-smi").write_text(hangs)
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    outcome = await node.call(request_for("until [ -e $OUT/asked ]; do sleep 0.05; done", gpus=(0,)))
    (tmp_path / "go").touch()
    assert outcome.succeeded


async def test_an_attempt_tells_when_the_checkpoint_that_it_found_was_written(node):
    saves = "cd $MULLIGAN_CHECKPOINT_DIR; mkdir -p a; echo > a/b; touch -d @$((1000 * MULLIGAN_ATTEMPT)) a/b; touch empty"
    first = request_for(saves)
    outcomes = [await node.call(first.but(id=first.id.but(number=number))) for number in (1, 2)]
    assert [each.checkpoint_saved_at for each in outcomes] == [None, moment(1000)]


def test_a_pods_curve_goes_by_the_kubelets_times_and_outlasts_its_agent(tmp_path):
    began = int(time.time()) - 20
    resources = {"requests": {"memory": "100Mi"}, "limits": {"memory": "200Mi"}}
    running = {"name": "main", "state": {"running": {"startedAt": timestamp(moment(began))}}}
    pod = {
        "metadata": {"name": "p"},
        "spec": {"containers": [{"name": "main", "resources": resources}]},
        "status": {"phase": "Running", "containerStatuses": [running]},
    }

    def reading(cpu_seconds, after):
        labels = 'container="main",namespace="n",pod="p"'
        line = f"container_cpu_usage_seconds_total{{{labels}}} {cpu_seconds} {(began + after) * 1000}"
        return cpu_readings(line)["n/p"]

    curve = PodCurve(tmp_path)
    for memory, cpu in ((90, reading(1, 5)), (40, reading(16, 15)), (30, reading(16, 15))):
        curve.add(pod, memory * MI, cpu)
    use = read_kept_use(tmp_path).current(0)
    assert (use.memory_bytes, use.booked_bytes, use.limit_bytes) == (30 * MI, 100 * MI, 200 * MI)
    assert (use.cpu, use.cpu_seconds) == (1.5, 16)
    assert PodCurve(tmp_path).peak == 90 * MI
